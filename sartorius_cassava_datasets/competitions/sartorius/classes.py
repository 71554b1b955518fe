"""Sartorius's classes."""

CELL_TYPES = ("astro", "cort", "shsy5y")
TITLES = ("Astrocytes", "Cortical neurons", "SH-SY5Y")
