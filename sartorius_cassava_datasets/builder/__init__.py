"""`ImageBuilder` and the build: examples in, shards out."""
