"""Recognising secrets: a URL's login, channel token or signed query, and a variable's value."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_LOGIN = re.compile(r'(?<=\w://)[^/\s"]+(?=@)')
_TOKEN = re.compile(r"(https?://[^/\s]+(?:/\S*?)?)/t/([\w-]{8,}|\$\{?\w+\}?|\*+)(?=/)")
_QUERY = re.compile(r"(https?://[^?\s\"`]+)\?([^#\s'\"`]*)")
_PACKAGE = re.compile(r".*\.(whl|conda|zip|tgz|tar\.\w+)").fullmatch
_SECRET_PARAMETER = re.compile(
    r"(?i).*(sig|signature|hmac|token|jwt|key|secret|credentials?|pass(word|wd)?|pwd"
    r"|auth(orization)?)"
).fullmatch
_PUBLIC_PARAMETER = re.compile(
    r"(?i).*(rev(ision)?|ref|branch|tag|commit|version(_?id)?|directory|path|file(name)?"
    r"|disposition|hash|sha\d*|md5)|at|id|job"
).fullmatch
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[a-zA-Z]).{6,}|.{16,}").fullmatch

_NAME = r"[\w-]*(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(?:API|ACCESS|SECRET|PRIVATE)[_-]?KEY)"
_VARIABLE = rf"{_NAME}|\w+_(?:KEY|PAT|PASS|AUTH)"
_VALUE = r"""\\?["']?(?=([^\s"'\\;,}]*))"""
_ASSIGNMENTS = (
    re.compile(rf"""(?<![\w-])({_VARIABLE})["']?[ \t]*(?:=|:[-=])[ \t]*{_VALUE}"""),
    re.compile(rf"(?i)(?<![\w-])({_NAME})={_VALUE}"),
    re.compile(rf"(?i)(?<![\w-])(?=--)({_NAME})[ \t]+{_VALUE}"),
)
_NO_SECRET = re.compile(r"[-`/~.<>=!*{]|.*\$[\w{(]|\d+\.\d|.*\.(json|pem|txt)$|\w+://").match
"""Another variable, a command's output, a path, an option or a version."""
_WELL_KNOWN = re.compile(
    r"\b(hf_|gh[pousr]_|AKIA)[A-Za-z0-9]{16}|\b(github_pat_|glpat-|pypi-AgE|Bearer )[\w-]{20}"
    r"|(PRIVATE KEY)-----"
)


def has_login(text: str) -> bool:
    """Whether a package's or an index's URL has a login: before its host, or as a token."""
    return _LOGIN.search(text) is not None or _has_token(text, is_source=True)


def has_password(script: str, *, is_source: bool = False) -> bool:
    """Whether a URL's secret is written out. It may name a user, or read one from a variable.

    `is_source` says that the URLs are those of packages and indexes.
    """
    passwords = (login.partition(":")[2] for login in _LOGIN.findall(script))
    return any(one and "$" not in one for one in passwords) or _has_token(script, is_source)


def first_in_lock(lock: str, *, uses_keyring: bool) -> str | None:
    """The first URL with a secret. A keyring needs a user's name; without one, that is a token."""
    urls = (url for url in re.findall(r"https?://\S+", lock) if has_login(url))
    return next((u for u in urls if not uses_keyring or has_password(u, is_source=True)), None)


def first_in_script(script: str) -> str | None:
    """What a message may call the first secret that `script` writes out."""
    for found in (one for pattern in _ASSIGNMENTS for one in pattern.finditer(script)):
        shortest = 6 if "PASS" in found[1].upper() else 8
        if len(found[2]) >= shortest and not _NO_SECRET(found[2]):
            return f"the value of `{found[1]}`"
    if known := _WELL_KNOWN.search(script):
        return f"the text with `{known[known.lastindex or 0].strip()}`"
    return "a part of a URL" if has_password(script) else None


def masked(text: str) -> str:
    """For a message: `***` stands for each secret."""
    if "://" not in text:
        return text
    bare = _TOKEN.sub(r"\1/t/***", _LOGIN.sub("***", text))
    return _without_queries(bare, "?***", is_source=True)


def public(text: str) -> str:
    """For a file: the URLs still work, given a stored login. SSH keeps its user's name."""

    def rest(login: re.Match[str]) -> str:
        is_ssh = text.endswith("ssh://", 0, login.start())
        return login[0].partition(":")[0] if is_ssh else ""

    bare = _LOGIN.sub(rest, text).replace("://@", "://")
    return _without_queries(_TOKEN.sub(r"\1", bare), "", is_source=False)


def _has_token(text: str, is_source: bool) -> bool:
    values = [found[2] for found in _TOKEN.finditer(text)]
    values += (one for url in _QUERY.finditer(text) for one in _secret_values(url, is_source))
    return any(not one.startswith(("$", "{{")) and (is_source or one[0] != "*") for one in values)


def _without_queries(text: str, instead: str, *, is_source: bool) -> str:
    return _QUERY.sub(
        lambda url: url[1] + instead if any(_secret_values(url, is_source)) else url[0], text
    )


def _secret_values(url: re.Match[str], is_source: bool) -> Iterator[str]:
    """Where packages come from, an opaque value is a secret by almost any name."""
    for parameter in re.split(r"[&;?]", url[2]):
        name, _, value = map(unquote, parameter.partition("="))
        if _SECRET_PARAMETER(name) and value:
            yield value
        elif (is_source or _PACKAGE(url[1])) and not _PUBLIC_PARAMETER(name):
            yield from filter(_OPAQUE, [value or name])
