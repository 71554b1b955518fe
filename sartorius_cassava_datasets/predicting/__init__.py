"""From a model to an output for each image, at its original size."""
