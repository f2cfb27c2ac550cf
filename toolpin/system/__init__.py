"""This machine: its GPUs, memory, disks, processes, mutexes and network."""
