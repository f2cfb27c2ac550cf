"""What can be built ahead: the manifest's own entries, and the ops of its locked packages."""

import ast
import hashlib
import textwrap
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from toolpin.build import store
from toolpin.documents.lockfile.model import Locked
from toolpin.documents.manifest import known_packages, tool_table
from toolpin.documents.manifest.known_packages import Extension
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.tools.caches import Caches


@dataclass(frozen=True)
class Op:
    name: str
    """Its name in the manifest's table, or `PACKAGE.OP`."""
    code: str
    entry: Extension
    """Its package's. One of the table has the entry of its own name."""
    version: str = ""
    """Its package's. Empty for one of the table."""
    needs_cuda: bool = False

    @property
    def key(self) -> str:
        """Its sources are not in it."""
        return hashlib.sha256(ascii([self.code, self.version]).encode()).hexdigest()[:24]

    @property
    def table(self) -> str:
        """Where a user can change it."""
        if self.version:
            return f"`first-use` of `[tool.toolpin.extensions.{self.entry.name}]`"
        return "`[tool.toolpin.first-use]`"

    def home(self, caches: Caches, toolchain_key: str) -> Path:
        """Its folder in the store. No package has a dot in its name there."""
        return store.home_in(caches.kernels, toolchain_key, f"first-use.{self.name}", self.key)


def of(manifest: Manifest, locked: Locked | None) -> list[Op]:
    """Also those that need CUDA where there is none."""
    entries, found = known_packages.of(manifest), []
    for name, code in tool_table.first_use(manifest).items():
        entry = known_packages.find(entries, name) or Extension(canonicalize_name(name))
        found.append(Op(name, textwrap.dedent(code), entry))
    for entry in entries.values():
        listed = {**entry.cuda_first_use, **entry.first_use}
        version = version_in(locked, entry) if locked and listed else None
        found += (
            Op(f"{entry.name}.{name}", textwrap.dedent(code), entry, version, needs_cuda)
            for name, code in listed.items()
            if code and version
            for needs_cuda in [name not in entry.first_use]
        )
    return found


def version_in(locked: Locked, entry: Extension) -> str | None:
    if package := locked.pypi.get(entry.name):
        return package.version or "0"  # A folder's may be dynamic.
    record = locked.conda.get(entry.conda or entry.name)
    return str(record.version) if record else None


def named(ops: Sequence[Op], word: str) -> list[Op]:
    """The op of that name, or else all of that package, in any of its spellings."""
    if exact := [op for op in ops if op.name == word]:
        return exact
    package, _, name = word.partition(".")
    return [
        op
        for op in ops
        if op.version and known_packages.find({op.entry.name: op.entry}, package)
        if name in ("", op.name.partition(".")[2])
    ]


def words(ops: Sequence[Op]) -> list[str]:
    """What `toolpin build` takes for them."""
    return sorted({word for op in ops for word in (op.name, op.name.partition(".")[0])})


def checked(manifest: Manifest, locked: Locked | None, recipes: Collection[str]) -> list[Op]:
    """The ops, once each is known to be Python, and to have a name that means nothing else."""
    ops = of(manifest, locked)
    packages = {op.entry.name for op in ops if op.version}
    packages.update(locked.source_packages if locked else ())
    for op in ops:
        place = f"`{op.name}` in {op.table} of `{manifest.path}`"
        if not op.version and (op.name in recipes or op.entry.name in packages):
            kind = "recipe" if op.name in recipes else "package"
            raise ToolpinError(
                f"{place} has the name of a {kind} that `toolpin build` builds",
                hint=f"rename the entry, such as to `{op.name}-ops`",
            )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                ast.parse(op.code)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line = (
                f"\n  {error.text.strip()}" if isinstance(error, SyntaxError) and error.text else ""
            )
            why = str(error).replace("<unknown>, ", "") or "it is nested too deeply"
            raise ToolpinError(
                f"{place} is not Python code: {why}{line}",
                hint='write what follows `python -c`, such as `"import ops; ops.load()"`; longer '
                "code belongs in a module that the entry imports",
            ) from None
    return ops
