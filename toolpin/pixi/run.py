"""Running pixi, and turning its failures into messages."""

import os
import re
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from toolpin import console, folders, processes
from toolpin.errors import BuildFailed, ToolpinError, network_hint
from toolpin.host import clean_env
from toolpin.network import timeout

_OWN_FLAGS = ("PIXI_LOCKED", "PIXI_FROZEN", "PIXI_NO_INSTALL", "PIXI_COLOR", "PIXI_NO_PROGRESS")
_MOST_LINES = 14
_HINTS = {
    r"No space left|Disk quota": "free some disk space and run the command again",
    r"hash mismatch|checksum|Hash mismatch": "the download differs from what was locked; check "
    "the channel or mirror, and whether `pixi.lock` was edited",
    r"failed to solve|Cannot solve": "loosen or remove the dependency that clashes, or run "
    "`toolpin init` to choose a toolchain around it",
    r"No module named": "source packages build against the environment, without isolation: add "
    "the missing build tool with `toolpin add`",
    r"╭─\[": "mend that line",
}
_NETWORK = re.compile(
    r"error sending request|dns error|timed out|status (server|client) error"
    r"|error decoding response|[Ff]ailed to (fetch|download)"
)


class PixiError(BuildFailed):
    def __init__(self, doing: str, output: str) -> None:
        hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, output)), None)
        if _NETWORK.search(output) and not re.search("mismatch|No space|quota", output):
            hint = network_hint(output)
        super().__init__(
            "\n  ".join([f"cannot {doing}", *_gist(output)]),
            output=output,
            hint=hint or "the lines above are pixi's; mend their cause and run the command again",
        )


@dataclass(frozen=True)
class Pixi:
    program: Path
    manifest: Path

    def command(self, verb: str, *arguments: str) -> list[str]:
        return [str(self.program), *verb.split(), "--manifest-path", str(self.manifest), *arguments]

    def run(
        self,
        arguments: Sequence[str],
        doing: str,
        variables: Mapping[str, str] | None = None,
        tick: Callable[[], None] = lambda: None,
    ) -> str:
        """Run quietly and return stdout; `tick` is called a few times a second meanwhile."""
        environment = {
            **for_pixi(clean_env.scrub(os.environ) | dict(variables or {})),
            "PIXI_COLOR": "never",
            "PIXI_NO_PROGRESS": "true",
            "PIXI_NO_WRAP": "1",
        }
        for _ in range(timeout.ATTEMPTS):
            with suppress(_Stalled):
                return self._attempt(arguments, doing, environment, tick)
        raise timeout.failure(f"cannot {doing}")

    def _attempt(
        self,
        arguments: Sequence[str],
        doing: str,
        environment: Mapping[str, str],
        tick: Callable[[], None],
    ) -> str:
        # Pipes, not temporary files: on a full disk those would lose the message that says so.
        with subprocess.Popen(
            self.command(*arguments),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=processes.ending_with_us(getattr(signal, "SIGKILL", signal.SIGTERM)),
        ) as process:
            try:
                out, err = (said.decode(errors="replace") for said in _wait(process, tick))
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise PixiError(doing, err.strip() or f"pixi exited with {process.returncode}")
        return out

    def require_inert_path(self, name: str) -> None:
        """Call this before anything that makes pixi activate the workspace called `name`."""
        if any(sign in f"{self.manifest}{name}" for sign in "$`"):
            raise ToolpinError(
                "pixi runs tasks and builds source packages through a shell, which would evaluate "
                "the `$` or backtick in this workspace's path or name",
                hint="rename it",
            )

    def check_manifest(self) -> None:
        self.run(["task list"], "read the manifest")

    def lock_is_current(self) -> bool:
        """Whether the lock satisfies the manifest. This solves, fetches and writes nothing."""
        if not self.manifest.with_name("pixi.lock").exists():
            return False
        try:
            self.run(["list", "--locked", "--no-install"], "read the lock")
        except PixiError as error:
            # pixi compares the two first, and may then find nothing to list on this platform.
            if "not up-to-date" in error.output:
                return False
            self.check_manifest()
        return True


@contextmanager
def without_network() -> Iterator[dict[str, str]]:
    """Variables under which every request of pixi's fails at once, for it has no `--offline`.

    They name as the proxy a loopback port that this process holds and does not listen on.
    """
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        values = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "ALL_PROXY": proxy, "NO_PROXY": ""}
        try:
            yield values | {name.lower(): value for name, value in values.items()}
        except PixiError as error:
            if _NETWORK.search(error.output):
                error.hint = "that is not in the cache; run the command once without `--offline`"
            raise


def for_pixi(variables: Mapping[str, str]) -> dict[str, str]:
    """`variables` with the cache settled, and without those for flags that toolpin passes."""
    kept = {name: value for name, value in variables.items() if name not in _OWN_FLAGS}
    for name in ("PIXI_CACHE_DIR", "RATTLER_CACHE_DIR"):
        if kept.pop(name, None):  # pixi panics on an empty or relative one.
            kept[name] = str(folders.pixi_cache())
    return kept | folders.carried_variables()


class _Stalled(Exception):
    pass


def _wait(process: "subprocess.Popen[bytes]", tick: Callable[[], None]) -> tuple[bytes, bytes]:
    watch = timeout.Watch(process.pid)
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.25)
        tick()
        if watch.has_stalled():
            raise _Stalled


def _gist(output: str) -> list[str]:
    """pixi's report without its frame and its warnings, cut to a screenful."""
    report = console.printable(output).rpartition("Error:")[2]
    lines = [
        re.sub(r"^\s*(?:[×│]|[├╰]─▶)(?:\s+×)? ?", "", line).rstrip() for line in report.split("\n")
    ]
    lines = [line for line in lines if line.strip()]
    if len(lines) > _MOST_LINES:
        return [*lines[:4], "...", *lines[5 - _MOST_LINES :]]
    return lines
