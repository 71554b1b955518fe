"""The TFDS builder that every dataset is, and datasets by name."""
