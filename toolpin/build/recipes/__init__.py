"""From recipes to the `toolpin_kernels` package: compile it, install it, and write its wheel."""
