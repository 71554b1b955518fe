"""The build: examples in, shards out, on threads or on Beam."""
