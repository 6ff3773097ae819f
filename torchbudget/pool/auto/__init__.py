"""The model that a pool has by default: least squares on features that the pool itself shapes."""
