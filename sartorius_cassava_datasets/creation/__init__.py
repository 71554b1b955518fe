"""`scd.create`: a dataset from any download, without a class."""
