"""The readers of targets: labels, values, mask files, run lengths and COCO files."""
