"""`toolpin cache key` and `toolpin cache clean`."""
