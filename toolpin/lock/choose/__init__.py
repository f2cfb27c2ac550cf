"""Choosing an environment's toolchain, and writing it into the manifest."""
