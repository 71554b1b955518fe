"""One folder for each competition."""
