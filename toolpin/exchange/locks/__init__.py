"""Locks from elsewhere and for elsewhere: `init --from` a lock, `diff` and `export`."""
