"""The workspace that a command works on, and its environments."""
