"""TFDS builders and input pipelines for Kaggle's Cassava, Sartorius and HuBMAP data."""
