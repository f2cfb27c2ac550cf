"""The text of a file that lists a project's dependencies."""

import io

from toolpin import files


def decode_list(data: bytes) -> str:
    """Decode a requirements or environment file. toolpin never saves one, so a bad byte is safe."""
    return io.TextIOWrapper(io.BytesIO(data), files.encoding_by_mark(data), "replace").read()
