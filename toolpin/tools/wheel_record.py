"""A wheel's `RECORD`, which lists its files."""

import base64
import hashlib


def columns(data: bytes) -> tuple[str, str]:
    """The hash and the size that follow the path of a file with this content."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
    return f"sha256={digest.decode()}", str(len(data))
