"""Deprecated: the imports that the first release's docs showed. Nothing in the package uses them.

New code subclasses `scd.ImageBuilder`, and calls `scd.open_prepared`.
"""
