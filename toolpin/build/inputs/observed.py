"""From what a build has done to the names of its inputs."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

import toolpin
from toolpin.build.inputs import attached_site, names, variables
from toolpin.build.inputs.spelt_paths import SpeltPaths
from toolpin.build.launcher import flags
from toolpin.build.launcher.events import Event
from toolpin.build.packages import local_files
from toolpin.build.packages.package import SourcePackage
from toolpin.build.portable import old_runtime
from toolpin.system.clean_env import ATTACHED
from toolpin.tools.uv import distributions
from toolpin.workspace.environment import Environment

_SYSTEM = ("/proc/", "/sys/", "/etc/", "/usr/share/", "/usr/lib/os-release")
_IS_NOISE = re.compile(
    r"/(\.git|__pycache__|[^/]*\.egg-info)(/|$)|\.dist-info/entry_points\.txt$|/python\d+\.zip"
    r"|/pyproject_hooks/_in_process"
).search
"""Every build looks through all entry points. The plugins that it then imports do count."""
_ASKS_ONLY = re.compile(r"--?(version|help|dump\w+|print-[\w=.+-]+|list-gpu-\w+)|-[vVh]").fullmatch
_READS_NOTHING = ("which", "uname", "ldconfig", "nvidia-smi", "nproc", "getconf")
_FOUND_IN = ("include", "lib/cmake", "lib/pkgconfig", "share/cmake")
"""Where a new package changes what a build tool finds."""
_LARGE = 32 * 2**20
"""Only a compiler or a linker would read more, and those tell."""


@dataclass
class Observed:
    reads: set[str] = field(default_factory=set)
    first_read: dict[str, int] = field(default_factory=dict)
    """When the build first read each file outside the prefix."""
    is_whole: bool = True
    """False if it has started a program that tells nothing."""
    likely: set[Path] = field(default_factory=set)
    """The files, in the package or not, that such programs were pointed to."""


class Observer:
    """The folders `work` and `scratch` exist only for this build."""

    def __init__(
        self, environment: Environment, package: SourcePackage, work: Path, scratch: str
    ) -> None:
        self._package, self._stand_ins = package, f"{work}/tools-"
        self._places, self._real = names.Places.of(environment, package), cache(os.path.realpath)
        self._prefix = f"{self._places.prefix}/"
        code, runtime = Path(toolpin.__file__).parent, old_runtime.kept_in(environment)
        ours = (work, scratch, code, runtime, environment.toolchain.nvcc_folder)
        self._ignored = tuple(f"{os.path.realpath(one)}/" for one in ours if one)
        if python := environment.installation.attached:  # These name one environment of many.
            folder, name = os.path.split(python.executable)
            self._ignored += (f"{self._real(folder)}/{name}/", f"{self._prefix}{ATTACHED}/")
        roots = (self._places.base, environment.workspace.root.resolve(), self._places.prefix)
        self._near = tuple(f"{one}/" for one in (*roots, self._places.site) if one)
        self._installed = tuple(
            f"{one}/" for one in (self._places.prefix, self._places.site) if one
        )
        manifest = environment.workspace.manifest
        self._manifest, self._lock = map(self._real, (manifest.path, manifest.lock_path))
        self._spelt = SpeltPaths(self._places.base, self._can_be_source)
        self._relevant = cache(self._if_relevant)
        self._found, self._written, self._in_prefix = Observed(), set[str](), set[str]()

    def of(self, events: Iterable[Event], *, is_launcher_on: bool) -> Observed:
        found, has_python, listed = self._found, False, dict[str, int]()
        for kind, time, items in events:
            has_python |= kind == "python"
            if kind == "program":
                self._program(*items)
            elif kind == "listed":
                listed |= dict.fromkeys(filter(None, map(self._relevant, items)), time)
            elif kind == "project":
                self._project(time, *items)
            elif kind == "list":
                self._list(*items)
            elif kind in ("read", "probe", "write"):
                for path in filter(None, map(self._relevant, items)):
                    self._access(kind, path, time)
            elif kind == "variable":
                named = (name for name in items if re.fullmatch(r"\w+\*?", name))
                found.reads.update(name for name in named if not variables.is_machines(name))
            elif kind == "distribution":
                found.reads.add(names.PYPI + canonicalize_name(items[0]))
            elif kind == "processor":
                found.reads.add(names.PROCESSOR)
            elif kind == "failure":
                self._count_what_can_be_found()
        is_blind = not (has_python and is_launcher_on)
        found.is_whole &= not is_blind
        if not found.is_whole:
            self._count_what_can_be_found()
            self._count_what_programs_read(listed)
        outputs = {self._places.name(one) for one in self._written if one.startswith(self._near)}
        known = {".", *outputs, *names.of_kind(names.FILE, found.reads)}
        known |= set(map(self._places.name, self._in_prefix))
        found.reads -= {names.PATH + one for one in known}
        found.reads |= {names.OUTPUT + one for one in outputs}
        self._count_packages(every_conda=not found.is_whole, every_pypi=is_blind)
        return found

    def _if_relevant(self, given: str) -> str | None:
        """The path, if it can differ from one build to the next."""
        folder, name = os.path.split(given.rstrip("/") or "/")
        real = os.path.normpath(os.path.join(self._real(folder), name))
        if real.startswith(self._prefix) and os.path.islink(real):
            real = os.path.realpath(real)
        if f"{real}/".startswith(self._ignored) or _IS_NOISE(real) or real == self._places.prefix:
            return None
        if real.startswith(_SYSTEM) and not f"{real}/".startswith(self._near):
            return None
        # A link in the package stays in the path, since it may come to lead elsewhere.
        is_own = given.startswith(self._near[0]) and not re.search(r"/\.(\.|pixi)(/|$)", given)
        path = os.path.normpath(given) if is_own else real
        is_above = any(one.startswith(f"{path}/") for one in self._near)
        is_pixis = "/.pixi/" in f"{path}/" and not path.startswith(self._installed)
        return None if is_pixis or (is_above and path != self._places.base) else path

    def _is_output(self, path: str) -> bool:
        while path not in self._written:
            if path == (path := path.rpartition("/")[0]):
                return False
        return True

    def _access(self, kind: str, path: str, time: int) -> None:
        if self._is_output(path):
            return
        if kind == "write":
            self._written.add(path)
        elif kind == "probe":
            if path.startswith(self._near) and ".dist-info" not in path:
                self._found.reads.add(names.PATH + self._places.name(path))
        elif path.startswith(self._installed):
            self._in_prefix.add(path)
        elif path.startswith(self._near) or os.path.isfile(path):
            name = names.FILE + self._places.name(path)
            self._found.reads.add(name)
            self._found.first_read[name] = min(time, self._found.first_read.get(name, time))

    def _list(self, given: str, pattern: str) -> None:
        folder = self._relevant(given)
        if folder and f"{folder}/".startswith(self._near) and not self._is_output(folder):
            self._found.reads.add(f"{names.LISTING}{self._places.name(folder)}//{pattern}")

    def _project(self, time: int, given: str, reader: str) -> None:
        """Backends read only their own tables of a `pyproject.toml`, but a script may read any."""
        path, script = self._relevant(given), self._relevant(reader)
        if not path or not script or not all(map(self._can_be_near, (path, script))):
            return
        # Every `toolpin add` changes the manifest.
        if self._real(path) != self._manifest or _names_our_tables(script):
            self._found.reads.add(name := names.TEXT + self._places.name(path))
            self._found.first_read.setdefault(name, time)

    def _can_be_near(self, path: str) -> bool:
        """Whether it is neither the environment's, the system's nor the build's own."""
        is_far = self._places.name(path).startswith((os.sep, names.IN_PREFIX, names.IN_SITE))
        return not is_far and not self._is_output(path)

    def _can_be_source(self, given: str) -> bool:
        path = self._relevant(given) if self._package.folder else None
        return bool(path and self._can_be_near(path) and path not in (self._manifest, self._lock))

    def _count_what_programs_read(self, listed: Mapping[str, int]) -> None:
        """`listed` is what a build folder has named as its inputs, and when."""
        for path, time in listed.items():
            self._access("read", path, time)
            self._spelt.add_file(path)
        for source in flags.sources(names.of_kind(names.FILE, self._found.reads)):
            if source.startswith("../"):  # A pattern may have found it, and would find a new one.
                self._spelt.patterns.add(str(Path(self._places.path(source)).with_stem("*")))
        for folder, pattern in map(os.path.split, self._spelt.patterns):
            if self._can_be_source(f"{folder}/{pattern}"):
                self._found.reads.add(f"{names.LISTING}{self._places.name(folder)}//{pattern}")
        self._found.likely = set(map(Path, self._spelt.files))

    def _program(self, folder: str, path: str, *arguments: str) -> None:
        name, is_watched = os.path.basename(path), True
        if (real := self._relevant(path)) and real.startswith(self._prefix):
            self._in_prefix.add(real)
        if name == "git":
            self._found.reads.update([names.GIT] if self._package.folder else ())
        elif name == "lscpu":
            self._found.reads.add(names.PROCESSOR)
        elif real or not path.startswith(self._stand_ins):
            is_watched = hides_nothing(name, arguments)
        if not is_watched:
            self._found.is_whole = False
            self._spelt.add_command(folder, [path, *arguments])

    def _count_what_can_be_found(self) -> None:
        for folder in _FOUND_IN:
            self._list(self._prefix + folder, "*")

    def _count_packages(self, *, every_conda: bool, every_pypi: bool) -> None:
        """A file of the environment counts as its package."""
        left = {path.removeprefix(self._prefix) for path in self._in_prefix}
        for kind, name, paths in _packages(Path(self._prefix), self._places.site):
            if (every_conda if kind == names.CONDA else every_pypi) or not left.isdisjoint(paths):
                self._found.reads.add(kind + name)
                left.difference_update(paths)
        self._found.reads.update(
            names.FILE + self._places.name(os.path.join(self._prefix, one)) for one in left
        )


def hides_nothing(program: str, arguments: Collection[str]) -> bool:
    """Whether the program of this name tells what it reads, or reads no source."""
    if re.fullmatch(r"python[\d.]*", program):
        return not any(re.fullmatch(r"-\w?[IES]\w?", one) for one in arguments)
    return (bool(arguments) and all(map(_ASKS_ONLY, arguments))) or program in _READS_NOTHING


def _names_our_tables(script: str) -> bool:
    text = Path(script).read_bytes() if os.path.isfile(script) else b""
    return bool(re.search(rb"""["'.](pixi|toolpin)["'.\\\]]""", text))


def _packages(prefix: Path, site: str | None) -> Iterator[tuple[str, str, list[str]]]:
    for path in prefix.glob("conda-meta/[!.]*.json"):
        record = json.loads(path.read_bytes())
        yield names.CONDA, record["name"].lower(), record["files"]
    yield from ((names.PYPI, one.name, one.paths) for one in distributions.every(prefix))
    yield from ((names.PYPI, *one) for one in (attached_site.packages(site) if site else ()))


def whole_folder(
    places: names.Places,
    package: SourcePackage,
    but: Collection[str],
    likely: Collection[Path] = (),
) -> set[str]:
    """All that an unobserved program may have read of a local package, `but` these inputs.

    The `likely` files count too, without their neighbours.
    """
    found, own = set[str](), set(local_files.walk(package.folder) if package.folder else ())
    for path in {*own, *likely}:
        name, folder = places.name(str(path)), places.name(str(path.parent))
        if package.is_editable and path.suffix in (".py", ".ipynb"):
            continue  # Any Python that reads them tells.
        found.update([f"{names.LISTING}{folder}//*"] if path in own else ())
        if not any(kind + name in but for kind in (names.FILE, names.OUTPUT)):
            is_small = path.is_file() and path.stat().st_size < _LARGE
            found.update([names.UNSEEN + name] if is_small else ())
    return found
