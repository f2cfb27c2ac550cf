from ctypes import c_int

from .. import native_loader

answer = native_loader.load("answer").function("answer", c_int)
