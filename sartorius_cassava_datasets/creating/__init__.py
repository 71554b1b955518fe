"""`scd.create`: a dataset from files and a few arguments, kept as plain data beside it."""
