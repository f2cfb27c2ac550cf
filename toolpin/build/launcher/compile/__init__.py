"""Compiling one file. `caching` asks ccache, which calls `running` if it lacks the result."""
