"""Building other people's source packages for the locked toolchain."""
