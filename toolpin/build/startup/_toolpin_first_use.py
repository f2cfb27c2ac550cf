"""torch's first-use builds: they do not hang, follow the toolchain, and can be imported by name.

Every Python of an environment imports this at its start, so it must cost nothing until then.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_RENEWED_SECONDS = 2
_ABANDONED_SECONDS = 30
"""A builder on another machine is taken for dead when its lock has not changed for this long."""
_CLOCKS_DIFFER = 900
"""A lock that is older by this many seconds need not be watched."""


class AfterImport:
    """A finder that leaves the finding to the others, and has a module changed once it has run."""

    def __init__(self, name: str, change: Callable[[Any], None]) -> None:
        self._name, self._change = name, change

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (one for one in later if hasattr(one, "find_spec"))
        spec: Any = next(filter(None, (one.find_spec(name, path, target) for one in others)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_change(module: Any) -> None:
                run(module)
                self._change(module)

            spec.loader.exec_module = run_and_change
        return spec


class _ByName:
    """Finds the modules that `load()` has made, where no other finder has one of that name.

    Before pybind11 3, such a module entered `sys.modules`, and some loaders then import it.
    """

    def __init__(self) -> None:
        self._modules: dict[str, Any] = {}

    def add(self, module: Any) -> None:
        self._modules[module.__name__] = module
        if self not in sys.meta_path:
            sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self) if name in self._modules else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> Any:
        return self._modules[spec.name]

    def exec_module(self, module: Any) -> None:
        """It has run."""


def _change(builder: Any) -> None:
    if hasattr(builder, "FileBaton"):  # From 2.14, torch takes a lock that ends with its process.
        builder.FileBaton = Baton
    run_ninja = getattr(builder, "_run_ninja_build", None)

    def with_this_toolchain(build_directory: str, *arguments: Any, **options: Any) -> Any:
        _forget_other_toolchain(os.fspath(build_directory))
        return run_ninja(build_directory, *arguments, **options)  # type: ignore[misc]

    if run_ninja:
        builder._run_ninja_build = with_this_toolchain
    load, by_name = getattr(builder, "_import_module_from_library", None), _ByName()

    def also_by_name(*arguments: Any, **options: Any) -> Any:
        loaded = load(*arguments, **options)  # type: ignore[misc]
        if isinstance(loaded, type(sys)):
            by_name.add(loaded)
        return loaded

    if load:
        builder._import_module_from_library = also_by_name


def _forget_other_toolchain(folder: str) -> None:
    """A new toolchain has the old one's paths, and files that are older than the objects."""
    key, note = os.environ.get("TOOLPIN_TOOLCHAIN_KEY", ""), f"{folder}/.toolpin-toolchain"
    if key not in folder and _read(note)[0] != key:
        _remove(f"{folder}/.ninja_log")
        with open(note, "w") as file:
            file.write(key)


class Baton:
    """torch's `lock` file, with its builder's name inside, and a time that the builder renews.

    `flock` would not do: some cluster file systems lack it, or honour it only within a node.
    """

    def __init__(self, lock_file_path: str, *_: Any, **__: Any) -> None:
        import threading

        self._path, self._own = os.path.abspath(lock_file_path), _name_of(os.getpid())
        self._seen: dict[str, tuple[object, float]] = {}
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def try_acquire(self) -> bool:
        """False once another has finished the build. torch loads its result without a look."""
        is_ours, started = self._create(self._path), time.monotonic()
        while not is_ours:
            found = _read(self._path)
            if found[1] is None:
                return False
            is_ours = self._is_abandoned(self._path, found) and self._take_over(found)
            if not is_ours:
                time.sleep(min(0.05 + (time.monotonic() - started) / 50, 1))
        self._renewer.start()
        return True

    def wait(self) -> None:
        """`try_acquire` has waited."""

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        if _read(self._path)[0] == self._own:
            _remove(self._path)

    def _renew(self) -> None:
        from contextlib import suppress

        while not self._released.wait(_RENEWED_SECONDS):
            with suppress(OSError):
                os.utime(self._path)

    def _create(self, path: str) -> bool:
        try:
            with open(path, "x") as file:
                file.write(self._own)
        except FileExistsError:
            return False
        return True

    def _take_over(self, dead: tuple[str, float | None]) -> bool:
        """The lock is never absent, which those who wait would take for a finished build."""
        claim = f"{self._path}.next"
        if not self._create(claim):
            found = _read(claim)
            if self._is_abandoned(claim, found):
                _remove(claim)
            return False
        if _read(self._path) != dead:  # Another was quicker.
            _remove(claim)
            return False
        os.replace(claim, self._path)
        print(f"toolpin: taking over the killed build in `{self._folder}`", file=sys.stderr)
        return True

    @property
    def _folder(self) -> str:
        return os.path.realpath(os.path.dirname(self._path))

    def _is_abandoned(self, path: str, found: tuple[str, float | None]) -> bool:
        (name, changed), now = found, time.monotonic()
        if changed is None:
            return False
        if self._seen.get(path, (None,))[0] != found:
            self._seen[path] = found, now
        machine, _, process = name.rpartition(" ")
        if machine == self._own.rpartition(" ")[0]:
            is_dead = _name_of(int(process.partition("@")[0])) != name
        else:
            is_still = now - self._seen[path][1] > _ABANDONED_SECONDS
            is_dead = is_still or time.time() - changed > _CLOCKS_DIFFER
        return is_dead and not self._is_in_use(os.path.realpath(path), is_nameless=not name)

    def _is_in_use(self, path: str, *, is_nameless: bool) -> bool:
        """ninja outlives a killed Python. torch's own lock has no name inside, and is kept open."""
        from glob import glob

        if any(
            _target(one) == self._folder and _read(f"{one[:-3]}comm")[0] == "ninja\n"
            for one in glob("/proc/[0-9]*/cwd")
        ):
            return True
        return is_nameless and any(_target(one) == path for one in glob("/proc/[0-9]*/fd/*"))


def _name_of(pid: int) -> str:
    """A container has its own process ids, and a cluster may hide other users' processes."""
    fields = _read(f"/proc/{pid}/stat")[0].rpartition(")")[2].split()
    started = fields[19] if fields and fields[0] != "Z" else "never"
    boot = _read("/proc/sys/kernel/random/boot_id")[0].strip()
    machine = f"{os.uname().nodename} {boot} {_target('/proc/self/ns/pid')} {os.getuid()}"
    return f"{machine} {pid}@{started}"


def _read(path: str) -> tuple[str, float | None]:
    """Its text and its time. Opening it makes a network file system ask its server."""
    try:
        with open(path, errors="replace") as file:
            return file.read(), os.fstat(file.fileno()).st_mtime
    except PermissionError:  # Another user's.
        return "", os.path.getmtime(path) if os.path.exists(path) else None
    except OSError:
        return "", None


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def _remove(path: str) -> None:
    from contextlib import suppress

    with suppress(FileNotFoundError):
        os.remove(path)


if __name__ == "_toolpin_first_use":
    sys.meta_path.insert(0, AfterImport("torch.utils.cpp_extension", _change))
