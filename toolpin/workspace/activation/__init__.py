"""Entering an installed environment."""
