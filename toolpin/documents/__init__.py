"""The manifest, the lock and the name map, as data."""
