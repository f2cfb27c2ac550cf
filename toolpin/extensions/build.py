"""Building one source package in an activated environment, and checking the result."""

import fnmatch
import hashlib
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolpin import console, files
from toolpin.activation.environment import Environment
from toolpin.errors import BuildFailed
from toolpin.extensions import failure, local_files, progress, proof, relocation, script, store
from toolpin.extensions.frontend import Frontend, Interpreter
from toolpin.extensions.launcher import scripts
from toolpin.extensions.launcher.settings import Report, Settings
from toolpin.extensions.package import SourcePackage
from toolpin.extensions.script import Script
from toolpin.extensions.switches import Parallelism, switches
from toolpin.host import resources
from toolpin.network.download import sha256_of
from toolpin.pixi.run import without_network
from toolpin.toolchain import facts
from toolpin.toolchain.arch import arch_list
from toolpin.toolchain.versions import major

_NUMPY, PROCESSOR = "(numpy)", "(processor)"
"""They can shape a wheel as a variable does."""
_FILE = "(file)"
"""So can a file that the build of a local package reads, and that is not among its usual inputs."""


@dataclass(frozen=True)
class Built:
    record: store.Record
    wheel: Path
    in_place: list[Path] = field(default_factory=list)
    """The libraries that an editable build has put into the package's folder."""
    copied: set[str] = field(default_factory=set)
    """The digests of the wheel's files that nothing is compiled from."""


class Builder:
    def __init__(
        self, environment: Environment, interpreter: Interpreter, package: SourcePackage
    ) -> None:
        self._environment, self._interpreter, self._package = environment, interpreter, package
        self._toolchain, self._entry = environment.toolchain, package.entry
        # Inside the prefix, so that paths from a source to a header are alike in every workspace.
        self.work = environment.state / "extensions" / package.name
        self.log = environment.state / "logs" / f"{package.name}.log"

    def values(self, reads: Sequence[str]) -> dict[str, str]:
        """Digests of the variables that match `reads`, without the workspace's path."""
        environment = self._environment
        present = {k: v for k, v in environment.variables.items() if not script.is_machines(k)}
        present[PROCESSOR] = resources.cpu_type()
        if _NUMPY in reads:
            present[_NUMPY] = str(major(self._interpreter.installed().get("numpy", "0")))
        found = {}
        for name in sorted({name for one in reads for name in fnmatch.filter(present, one)}):
            text = present[name].replace(str(environment.prefix), "$CONDA_PREFIX")
            text = text.replace(str(environment.workspace.root), "$PIXI_PROJECT_ROOT")
            found[name] = hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
        more = self.more_inputs(reads).items()
        return found | {name: sha256_of(path)[:16] for name, path in more if path.is_file()}

    def more_inputs(self, reads: Sequence[str]) -> dict[str, Path]:
        folder = self._package.folder or Path()
        return {one: folder / one.removeprefix(_FILE) for one in reads if one.startswith(_FILE)}

    def clear(self) -> None:
        if self.work.exists():
            files.discard(self.work)

    def build(self, source: Path, *, earlier_files: int, anew: bool) -> Built:
        """`source` is the package's folder. `anew` compiles even what ccache has."""
        package, entry, found = self._package, self._entry, Script(source)
        started = time.time()
        files.write(self.log, "")
        (self.work / "tmp").mkdir(parents=True, exist_ok=True)
        is_closed = package.is_known or found.may_download_a_wheel
        is_closed = is_closed if entry.network is None else not entry.network
        limits = Parallelism.of(self._environment.variables, entry, self._toolchain)
        chosen = switches(self._environment.variables, entry, self._toolchain, found, limits)
        with ExitStack() as stack:
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="toolpin-", ignore_cleanup_errors=True)
            )
            variables = {**self._environment.variables, **chosen, **self._own_folders()}
            variables |= limits.variables
            if package.folder and found.uses_plain_make:  # Its objects may be another toolchain's.
                variables["MAKEFLAGS"] = f"{variables.get('MAKEFLAGS', '')} --always-make"
            variables |= (
                stack.enter_context(without_network())
                if self._interpreter.offline or is_closed
                else {}
            )
            if entry.launcher:
                settings = self._settings(source, found, limits, scratch, anew=anew)
                # By another path, a build folder that is kept notices another toolchain.
                tools = self.work / f"tools-{self._environment.key}"
                variables |= scripts.install(tools, variables, settings)
            show = stack.enter_context(console.progress(f"Building `{package.name}`"))
            expected = entry.files or earlier_files or len(found.sources)
            meter = progress.Progress(show, scratch, self.log, expected, limits.jobs)
            interpreter = replace(self._interpreter, variables=variables)
            try:
                frontend = Frontend(source, interpreter, self.work, self.log, meter.tick)
                also = [*found.undeclared, *entry.build_requires]
                wheel = frontend.wheel(also, entry.config_settings, editable=package.is_editable)
            except BuildFailed as error:
                hint = failure.hint_for(package.name, error.output, was_offline=is_closed)
                why = failure.first_error(error.output)
                raise failure.failed(package.name, why, self.log, error.output, hint) from error
            reports = Report.received(scratch)
        self._tell(reports, time.time() - started)
        reads = {*found.variables, *entry.reads, *chosen}
        reads |= {_NUMPY} & {f"({name})" for name in (*frontend.declared, *also)}
        reads |= {PROCESSOR} if any(one.is_native for one in reports) else set()
        if package.folder:
            used = [*(Path(path) for one in reports for path in one.inputs), *found.named_files]
            with zipfile.ZipFile(wheel) as archive:
                used += local_files.copied(source, archive.namelist())
            names = {os.path.relpath(path, source) for path in used} - package.files.keys()
            reads |= {f"{_FILE}{name}" for name in names}
        return self._checked(wheel, found, sorted(reads), len(reports), started)

    def _own_folders(self) -> dict[str, str]:
        """setuptools would link whatever another toolchain has left in the package's `build/`."""
        config = self.work / "setuptools.cfg"
        files.write(config, f"[build]\nbuild_base = {self.work / 'build'}\n")
        return {
            "DIST_EXTRA_CONFIG": str(config),
            "TMPDIR": str(self.work / "tmp"),
            # Or a script that asks git for its version gets that of the user's own repository.
            "GIT_CEILING_DIRECTORIES": str(self.work),
        }

    def _settings(
        self, source: Path, found: Script, limits: Parallelism, scratch: str, *, anew: bool
    ) -> Settings:
        environment, entry = self._environment, self._entry
        known = facts.torch(self._toolchain.torch or "")
        base = os.path.commonpath([environment.prefix, source])
        base = str(environment.prefix) if base == os.sep else base
        return Settings(
            compilers={},
            archs="" if entry.keep_archs else arch_list(self._toolchain.archs),
            standard=known.standard if known and found.uses_torch else 0,
            cxx_flags=[*entry.cxx_flags],
            nvcc_flags=[*entry.nvcc_flags],
            jobs=limits.jobs,
            threads=limits.threads,
            ccache=shutil.which("ccache", path=environment.paths.compilers / "bin"),
            ccache_variables=scripts.ccache_variables(
                environment.variables, environment.key, base, anew=anew
            ),
            scratch=scratch,
            prefix=str(environment.prefix),
            owner=os.getpid(),
        )

    def _tell(self, reports: list[Report], seconds: float) -> None:
        name = self._package.name
        changes = list(dict.fromkeys(change for one in reports for change in one.changes))
        with self.log.open("a", encoding="utf-8") as log:
            log.writelines(f"toolpin: {change}\n" for change in changes)
        for change in changes:
            console.note(f"`{name}`: {change}")
        if reports:
            console.say(
                f"Compiled `{name}` in {console.duration(seconds)}: {progress.summary(reports)}"
            )
            if not (self._environment.paths.compilers / "bin" / "ccache").exists():
                console.note("after `toolpin add ccache`, a build reuses the files of earlier ones")

    def _checked(
        self, wheel: Path, found: Script, reads: list[str], compiled: int, started: float
    ) -> Built:
        package, paths, root = self._package, self._environment.paths, self.work / "unpacked"
        if fault := proof.identity_fault(
            wheel, package.name, None if package.git else package.version
        ):
            raise failure.failed(package.name, fault, self.log)
        members = relocation.unpack(wheel, root)
        places = (root, paths.site_packages, self._environment.prefix, self.work)
        if [path for path in members if relocation.make_relative(path, *places)]:
            relocation.pack(root, wheel)
        built, in_place = proof.libraries(members), []
        modules = proof.modules(built, root)
        if package.folder and package.is_editable:
            every = (path for path, _ in local_files.walk(package.folder) if path.suffix == ".so")
            in_place = [path for path in every if path.stat().st_ctime >= started - 2]
            built += (own := proof.libraries(in_place))
            modules += (one.removeprefix("src.") for one in proof.modules(own, package.folder))
        # A package that ships its CUDA sources in place of a library compiles them at first use.
        is_deferred = not built and any(path.suffix == ".cu" for path in members)
        expected = found.has_cuda_extension and not is_deferred
        if self._entry.covers(package.version):
            modules, expected = (
                [*self._entry.modules] or modules,
                expected or bool(self._entry.modules),
            )
        expected = expected if self._entry.device_code is None else self._entry.device_code
        fault = proof.symbol_fault(built, paths.site_packages / "torch")
        if paths.cuda_home and built and not (paths.cuda_home / "bin" / "cuobjdump").exists():
            console.warn(f"the toolkit has no `cuobjdump`, so `{package.name}` is not checked")
        elif paths.cuda_home and not fault:
            archs = proof.archs(built, paths.cuda_home / "bin" / "cuobjdump")
            fault = proof.gpu_fault(archs, self._toolchain.archs, expected=expected)
        if fault:
            table = f"`[tool.toolpin.extensions.{package.name}]`"
            hint = (
                f"set its switch for CUDA in `env` of {table}, or accept this with "
                "`device-code = false` there"
            )
            is_silent = fault == proof.NO_DEVICE_CODE
            raise failure.failed(package.name, fault, self.log, hint=hint if is_silent else None)
        values = self.values(reads)
        record = store.Record(wheel.name, sha256_of(wheel), reads, values, modules, compiled)
        plain = (path for path in members if not local_files.IS_COMPILED(path.name))
        return Built(record, wheel, in_place, {*map(sha256_of, plain)})
