"""This machine: its GPUs, memory, disks, processes and environment variables."""
