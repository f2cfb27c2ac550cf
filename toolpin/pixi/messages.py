"""Reading what pixi and uv print when they fail. Every pattern on their output is here."""

import re

from toolpin import console
from toolpin.errors import BuildFailed, network_hint

_MOST_LINES = 14
_SPECIFIER = r"(?:[<>=!~]=?[\w.*+]*[\w*](?:, ?(?=[<>=!~]))?)+"
_HINTS = {
    r"No space left|Disk quota": "free some disk space and run the command again",
    r"hash mismatch|checksum|Hash mismatch": "the download differs from what was locked; check "
    "the channel or mirror, and whether `pixi.lock` was edited",
    r"failed to solve|Cannot solve": "loosen or remove the dependency that clashes, or run "
    "`toolpin init` to choose a toolchain around it",
    r"No module named": "source packages build against the environment, without isolation: add "
    "the missing build tool with `toolpin add`",
    r"╭─\[": "fix that line",
}
_NETWORK = re.compile(
    r"error sending request|dns error|timed out|status (server|client) error"
    r"|error decoding response|[Ff]ailed to (fetch|download)"
)


class PixiError(BuildFailed):
    """A failed pixi command. The properties recognise its cause, and are empty otherwise."""

    def __init__(self, doing: str, output: str) -> None:
        hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, output)), None)
        self.is_network = bool(_NETWORK.search(output))
        if self.is_network and not re.search("mismatch|No space|quota", output):
            hint = network_hint(output)
        super().__init__(
            "\n  ".join([f"cannot {doing}", *_summary(output)]),
            output=output,
            hint=hint or "fix the cause that pixi gives above; `--verbose` shows all its output",
        )
        self._words = " ".join(output.replace("│", " ").replace("-\n", "-").split())

    def _find(self, pattern: str) -> str | None:
        found = re.search(pattern, self._words)
        return found[1] if found else None

    @property
    def why_outdated(self) -> str | None:
        """Why the lock does not satisfy the manifest."""
        if "not up-to-date" not in self._words:
            return None
        return self._find(r"out of date because (.*?) (?:INFO|Error)") or "it gives no reason"

    @property
    def needs_install(self) -> bool:
        """Whether a source package must be built before its dependencies are known."""
        return "installation of conda environment" in self._words

    @property
    def is_conda_clash(self) -> bool:
        return "solve requirements of environment" in self._words

    @property
    def environment(self) -> str:
        """The environment that could not be solved."""
        return self._find(r"requirements of environment '([\w-]+)'") or "default"

    @property
    def misnamed_package(self) -> tuple[str, str] | None:
        """The name that the manifest gives a package, and the name in its metadata."""
        pattern = r"metadata name `([\w.-]+)` does not match given name `([\w.-]+)`"
        found = re.search(pattern, self._words)
        return (found[2], found[1]) if found else None

    @property
    def missing_module(self) -> str | None:
        return self._find(r"No module named '(\w+)")

    @property
    def unknown_package(self) -> str | None:
        return self._find(r"([\w.-]+) was not found in the package registry")

    def specifiers_for(self, name: str) -> list[str]:
        """The versions of the PyPI package `name` that the clashing packages require."""
        pattern = rf"(?:depends? on|require) {re.escape(name)}({_SPECIFIER})"
        return [one.replace(" ", "") for one in re.findall(pattern, self._words)]

    @property
    def clashing_conda_packages(self) -> list[tuple[str, str]]:
        """The name and version of each conda package that the PyPI solve could not accept."""
        return re.findall(r"([\w.-]+)==([\w.]*\w)", self._words.partition("causing a conflict")[2])


def first_url(debug_output: str) -> str | None:
    """The first URL in Rust's debug format."""
    found = re.search(r'scheme: "(\w+)".*?Domain\( "([^"]+)".*?path: "([^"]*)"', debug_output)
    return f"{found[1]}://{found[2]}{found[3]}" if found else None


def _summary(output: str) -> list[str]:
    """pixi's report without its frame and its warnings, cut to fit a screen."""
    report = console.printable(output).rpartition("Error:")[2]
    lines = [
        re.sub(r"^\s*(?:[×│]|[├╰]─▶)(?:\s+×)? ?", "", line).rstrip() for line in report.split("\n")
    ]
    lines = [line for line in lines if line.strip()]
    if len(lines) > _MOST_LINES:
        return [*lines[:4], "...", *lines[5 - _MOST_LINES :]]
    return lines
