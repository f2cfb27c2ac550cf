"""Which results in a build folder are up to date, and which can be taken from the cache.

This is judged by content, which ninja cannot do: a result is up to date while its command and every
file that the command read are as they were. So a file restored with an old timestamp rebuilds,
and a fresh checkout of the same text does not. Records write the prefix as a placeholder, so
they are valid in any workspace.
"""

import hashlib
import json
import os
import re
from pathlib import Path

from toolpin import files
from toolpin.activation.environment import Environment
from toolpin.host import resources
from toolpin.kernels import store
from toolpin.kernels.plan import Plan, Step
from toolpin.kernels.store import Record

FORMAT = 2
_PREFIX = "\0prefix"


class Results:
    def __init__(self, path: Path, environment: Environment) -> None:
        self._path, self._prefix = path, str(environment.paths.compilers)
        self._store = store.folder(environment.workspace.caches, environment.key)
        forms = "|".join(map(re.escape, (self._prefix, os.path.realpath(self._prefix))))
        self._in_prefix = re.compile(rf"(?:{forms})(?=[/=]|$)")
        self._digests: dict[str, str | None] = {}
        self._listings: dict[str, list[str]] = {}

    def is_up_to_date(self, plan: Plan, step: Step) -> bool:
        """Whether the result of `step` is up to date. If so, the cache gets it too."""
        try:
            record = json.loads(self._record_of(step).read_bytes())
        except (OSError, ValueError):
            return False
        if not self._matches(plan, step, record):
            return False
        self._share(step, record)
        return True

    def restore(self, plan: Plan, step: Step) -> bool:
        """Take the result of `step` from the cache, if one there was made from today's files."""
        for record, result in store.candidates(self._store, self._describe(step)):
            if self._matches(plan, step, record, unless=step.output):
                self.discard(step)
                files.write(self._path / step.output, result)
                files.write(self._record_of(step), json.dumps(record))
                return True
        return False

    def discard(self, step: Step) -> None:
        self._record_of(step).unlink(missing_ok=True)
        (self._path / step.output).unlink(missing_ok=True)
        self._digests.pop(step.output, None)

    def look_again(self) -> None:
        self._digests.clear()
        self._listings.clear()

    def record(self, plan: Plan, step: Step, started: int) -> None:
        """Note what the result of `step` was made from, unless that changed while it ran."""
        try:
            read = _prerequisites((self._path / step.depfile).read_bytes()) if step.depfile else []
            if any((self._path / name).stat().st_ctime_ns > started for name in read):
                return
        except OSError:
            return
        names = [self._portable(name) for name in (step.output, *step.after, *read)]
        record = self._describe(step)
        record["files"] = {name: self._digest(name) for name in names}
        record["namesakes"] = self._namesakes(plan, names)
        files.write(self._record_of(step), json.dumps(record))
        self._share(step, record)

    def _share(self, step: Step, record: Record) -> None:
        if step.is_shareable:
            store.keep(self._store, record, self._path / step.output)

    def _describe(self, step: Step) -> Record:
        command = [self._portable(word) for word in step.command]
        if any("=native" in word for word in command):
            command.append(resources.cpu_type())
        return {"format": FORMAT, "output": step.output, "command": command}

    def _matches(self, plan: Plan, step: Step, record: Record, unless: str = "") -> bool:
        return (
            all(record.get(name) == value for name, value in self._describe(step).items())
            and all(
                name == unless or (digest and self._digest(name) == digest)
                for name, digest in record["files"].items()
            )
            and record["namesakes"] == self._namesakes(plan, list(record["files"]))
        )

    def _namesakes(self, plan: Plan, read: list[str]) -> list[str]:
        """The recipe's files that are named like one that was read: a new one may hide it."""
        names = set(map(os.path.basename, read))
        found = (path for link in plan.links for path in self._listing(link))
        return sorted(path for path in found if os.path.basename(path) in names)

    def _listing(self, link: str) -> list[str]:
        if link not in self._listings:
            self._listings[link] = [f"{link}/{name}" for name in visible_files(self._path / link)]
        return self._listings[link]

    def _portable(self, text: str) -> str:
        return self._in_prefix.sub(_PREFIX, text)

    def _record_of(self, step: Step) -> Path:
        return self._path / f"{step.output}.json"

    def _digest(self, name: str) -> str | None:
        if name not in self._digests:
            try:
                content = (self._path / name.replace(_PREFIX, self._prefix)).read_bytes()
                self._digests[name] = hashlib.sha256(content).hexdigest()
            except OSError:
                self._digests[name] = None
        return self._digests[name]


def visible_files(folder: Path) -> list[str]:
    """The relative paths of the files under `folder`, less hidden ones and bytecode."""
    found = []
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if not name.startswith((".", "__pycache__"))]
        inside = Path(parent).relative_to(folder)
        found += [(inside / name).as_posix() for name in names if not name.startswith(".")]
    return sorted(found)


def _prerequisites(depfile: bytes) -> list[str]:
    """The files after the colon of a make rule, as g++ and nvcc write one."""
    rule = os.fsdecode(depfile).replace("\\\n", " ").partition(":")[2]
    words = re.findall(r"(?:\\ |[^ \n])+", rule)
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
