"""`toolpin init`."""
