"""The PyPI side of a lock: resolving with uv, and reading what source packages require."""
