"""Getting an environment ready for a command: lock if needed, install, and report on it."""
