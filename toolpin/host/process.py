"""Running other programs: showing them under `--verbose`, and leaving none of them behind."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from toolpin import console

_KEPT_BYTES = 1 << 20
_PR_SET_PDEATHSIG = 1
_ending = threading.Event()


@dataclass(frozen=True)
class Outcome:
    output: str
    """The end of stdout and stderr together."""
    code: int | None = 0
    mishap: str | None = None
    """What happened, if the program did not run to an exit of its own."""
    hung: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def ending(self) -> str:
        return self.mishap or f"exited with {self.code}"


def announce(command: Sequence[str | Path]) -> None:
    console.trace(f"$ {shlex.join(map(str, command))}")


def capture(command: Sequence[str | Path], **options: Any) -> "subprocess.CompletedProcess[bytes]":
    """Run a program to its end, and collect its output. `options` go to `subprocess.run`."""
    announce(command)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, **options)
    console.trace((done.stdout + done.stderr).decode(errors="replace"))
    return done


def ending_with_us(number: signal.Signals) -> Callable[[], object] | None:
    """A `preexec_fn` that sends the program the signal `number` if toolpin is killed.

    Left running, the program would write into the files of the next install or build.
    """
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(number))


@contextlib.contextmanager
def owned(
    command: Sequence[str], cwd: str | None, variables: Mapping[str, str], log: IO[bytes]
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program whose output goes to `log`. It ends with the block, and its children too."""
    running = subprocess.Popen(
        command,
        cwd=cwd,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=ending_with_us(signal.SIGKILL),
    )
    try:
        yield running
    finally:
        _end(running.pid, thoroughly=running.poll() != 0)
        running.wait()


def run(
    command: Sequence[str | Path], seconds: float, variables: Mapping[str, str] | None = None
) -> Outcome:
    """Run a program that may hang, crash or print without end, for at most `seconds`."""
    announce(command)
    # Not `subprocess.run`: after a timeout that waits for the process, and one that is stuck
    # inside the driver never ends.
    try:
        process = subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return Outcome("", None, f"could not be started: {error.strerror}")
    try:
        output = _listen(process, time.monotonic() + seconds).decode(errors="replace")
    finally:
        code = process.poll()
        _end(process.pid, thoroughly=code != 0)
        if process.stdout:  # Only now: that would end a talking program, and hide that it hung.
            process.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
    console.trace(output)
    if code is None:
        return Outcome(output, None, f"did not answer within {seconds:g} s", hung=True)
    if code < 0:
        return Outcome(output, code, f"was ended by signal {-code} ({signal.strsignal(-code)})")
    return Outcome(output, code)


@contextlib.contextmanager
def ending_all() -> Iterator[None]:
    """In the block, `run` ends its program at once: an interrupt does not reach other threads."""
    _ending.set()
    try:
        yield
    finally:
        _ending.clear()


def _listen(process: "subprocess.Popen[bytes]", deadline: float) -> bytes:
    """Read until the program exits; a child of it may keep the pipe open for longer."""
    assert process.stdout
    pipe, output = process.stdout, b""
    while (left := deadline - time.monotonic()) > 0 and not _ending.is_set():
        exited = process.poll() is not None
        if not select.select([pipe], [], [], 0 if exited else min(left, 0.1))[0]:
            if exited:
                break
        elif chunk := os.read(pipe.fileno(), 1 << 16):
            output = output[-_KEPT_BYTES:] + chunk
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(left, 0.1))
                break
    return output


def _end(leader: int, *, thoroughly: bool) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    # ninja gives each compiler a group of its own, but they stay in the session.
    for entry in Path("/proc").glob("[0-9]*") if thoroughly else ():
        with contextlib.suppress(OSError):
            if os.getsid(member := int(entry.name)) == leader:
                os.killpg(os.getpgid(member), signal.SIGKILL)
