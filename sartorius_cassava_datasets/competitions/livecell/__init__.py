"""LIVECell, which ships inside the Sartorius download."""
