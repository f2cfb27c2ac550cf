"""The secrets that a URL can contain: a login, a channel token, a signed query."""

import re

_LOGIN = re.compile(r'(?<=\w://)[^/\s"]+(?=@)')
_TOKEN = re.compile(r"(https?://[^/\s]+(?:/\S*?)?)/t/([\w-]{8,}|\$\{?\w+\}?|\*+)(?=/)")
_SIGNED = re.compile(
    r"(https?://[^?\s]+)\?(?:[^#\s]*&)?[\w-]*(?:sig|signature|token|key|credential|password|auth)="
    r"[^#\s'\"`]*",
    re.IGNORECASE,
)


def has_login(text: str) -> bool:
    """Whether a URL in `text` has a login, or a channel token that is written out."""
    return _LOGIN.search(text) is not None or _has_token(text)


def has_password(script: str) -> bool:
    """Whether a script writes a secret out. It may name a user, or read one from a variable."""
    passwords = (login.partition(":")[2] for login in _LOGIN.findall(script))
    return any(one and "$" not in one for one in passwords) or _has_token(script)


def _has_token(text: str) -> bool:
    return any(found[2][0] not in "$*" for found in _TOKEN.finditer(text))


def masked(text: str) -> str:
    """For a message: `***` stands for each secret."""
    if "://" not in text:
        return text
    return _SIGNED.sub(r"\1?***", _TOKEN.sub(r"\1/t/***", _LOGIN.sub("***", text)))


def public(text: str) -> str:
    """For a file: the URLs still work, given a stored login. SSH keeps its user's name."""

    def rest(login: re.Match[str]) -> str:
        is_ssh = text.endswith("ssh://", 0, login.start())
        return login[0].partition(":")[0] if is_ssh else ""

    bare = _LOGIN.sub(rest, text).replace("://@", "://")
    return _SIGNED.sub(r"\1", _TOKEN.sub(r"\1", bare))
