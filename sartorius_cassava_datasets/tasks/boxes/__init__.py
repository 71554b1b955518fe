"""The task whose truth is a box around each object."""
