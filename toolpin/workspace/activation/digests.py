"""Digests of variables' values. They travel in packs and CI caches, and any value may be a secret.

Whoever can compute a digest can test guesses against it. So only a value that the workspace's own
files give, or that is too small to be a secret, has a digest that is the same for everybody.
"""

import functools
import hashlib
import hmac
import os
import re
from contextlib import suppress

from toolpin import files, folders
from toolpin.workspace.environment import Environment

is_switch = re.compile(r"(?i)|true|false|on|off|yes|no|\d{1,3}([;,]\d{1,3})*").fullmatch


def plain(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def private(text: str) -> str:
    return hmac.digest(_key(), os.fsencode(text), "sha256").hex()[:16]


def is_public(environment: Environment, name: str) -> bool:
    value = environment.variables[name]
    return bool(is_switch(value)) or value == environment.shared_variables.get(name)


@functools.cache
def _key() -> bytes:
    """Outside every cache. If it cannot be kept, it serves only this command."""
    path, key = folders.data_home() / "toolpin" / "digest-key", os.urandom(32)
    with suppress(OSError):
        if not path.exists():
            files.write(path, key, mode=0o600)
        return path.read_bytes() or key
    return key
