// An older clang includes this for every CUDA file, and CUDA 13 no longer has it.
