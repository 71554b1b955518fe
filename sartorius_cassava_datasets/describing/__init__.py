"""A prepared dataset as a table, as a Croissant record, and beside another."""
