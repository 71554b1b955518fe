"""Which images belong together, and which fold each group goes to."""
