from ctypes import c_float

from .. import _native

halved = _native.load("every_key").function("from_link_flags", c_float, c_float)
