"""Demangle C++ symbols with libstdc++, so that binutils are not needed."""

import ctypes
import os
import re


def demangle(symbol: str) -> str:
    """Return the readable name, or `symbol` if it is not mangled or there is no libstdc++."""
    if not symbol.startswith("_Z"):
        return symbol
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return symbol
    function.restype = ctypes.c_void_p
    if not (address := function(os.fsencode(symbol), None, None, None)):
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return re.sub(
        r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>", "string", text
    )
