"""Sartorius Cell Instance Segmentation."""
