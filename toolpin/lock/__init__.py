"""Choosing a toolchain, and making the lock of a manifest."""
