"""How conda writes a prefix into a binary file."""

import re


def in_strings(data: bytes, placeholder: bytes, prefix: bytes) -> bytes:
    """Each C string with the placeholder gets the prefix, and keeps its length by NULs."""
    strings = re.compile(re.escape(placeholder) + rb"[^\0]*")
    return strings.sub(
        lambda one: one[0].replace(placeholder, prefix).ljust(len(one[0]), b"\0"), data
    )
