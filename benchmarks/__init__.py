"""Measures this package beside its baselines: `python -m benchmarks --help`."""
