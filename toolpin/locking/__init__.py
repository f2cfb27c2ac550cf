"""Changing the manifest and the lock."""
