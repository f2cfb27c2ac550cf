"""Cache keys, cache cleaning and the GitHub workflow."""
