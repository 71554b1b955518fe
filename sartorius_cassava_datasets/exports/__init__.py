"""A prepared dataset as the image files and annotations that other trainers read."""
