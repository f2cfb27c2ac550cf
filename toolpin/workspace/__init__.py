"""The workspace that a command works on."""
