"""Instances: a mask for every object of an image."""
