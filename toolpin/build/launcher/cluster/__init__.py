"""Compiling on Slurm. The compiles of a build share one `allocation`, and each is a `step`."""
