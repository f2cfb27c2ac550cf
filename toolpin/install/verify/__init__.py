"""Comparing an environment with its lock, and repairing it."""
