"""Comparing an environment with its lock, and mending it."""
