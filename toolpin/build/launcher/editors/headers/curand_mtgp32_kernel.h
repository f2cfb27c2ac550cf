// clang includes this for every CUDA file. It stands in where cuRAND is not installed.
