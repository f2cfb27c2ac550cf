"""Choosing a toolchain for a request, and saying why."""
