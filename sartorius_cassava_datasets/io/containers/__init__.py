"""Files that hold many images: HDF5, Parquet, and CSV with flat pixels."""
