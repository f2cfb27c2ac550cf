"""Running the ops' loaders, and proving and keeping what they compile."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from toolpin import console, files
from toolpin.build import on_slurm
from toolpin.build.first_use import ops, results, surroundings, watching
from toolpin.build.first_use.ops import Op
from toolpin.build.first_use.results import Results
from toolpin.build.inputs import recording
from toolpin.build.launcher import events
from toolpin.build.launcher.settings import AHEAD_VARIABLE, Report
from toolpin.build.packages import failure, progress, proof
from toolpin.build.recipes.recipe import quoted
from toolpin.build.startup._toolpin_gpu import USE
from toolpin.errors import BuildFailed, ToolpinError
from toolpin.system import process, resources
from toolpin.system.loading import device_code
from toolpin.system.mutex import Mutex
from toolpin.toolchain.arch import arch_list
from toolpin.workspace.environment import Environment

_AS_A_SCRIPT = """\
def run():
    import linecache, sys
    name, code = sys.argv.pop(1), sys.argv.pop(1)
    linecache.cache[name] = len(code), None, code.splitlines(True), name
    del globals()["run"]
    exec(compile(code, name, "exec"), globals())
run()"""
"""As `python -c`, but a message can name the op and quote its line."""


def build(environment: Environment, words: Sequence[str] = (), *, rebuild: bool = False) -> None:
    """Build the ops that `words` name, or else all. One that fails does not stop the others."""
    kept, errors = Results.of(environment), list[BuildFailed]()
    if not (chosen := _chosen(environment, kept.ops, words)):
        return
    with (
        Mutex.BUILD.at(environment.state / "first-use.lock"),
        environment.workspace.caches.mutex(shared=True),
    ):
        kept.restore()
        for op in chosen:
            record = None if rebuild else kept.present(op)
            if record and watching.is_unchanged(environment, op, kept.folder(op)):
                kept.store(op, record)
                console.say(f"Up to date: `{op.name}`")
                continue
            try:
                _Build(environment, op, rebuild=rebuild).run(kept)
            except BuildFailed as error:
                errors.append(error)
    if errors:
        raise failure.together(errors)


def _chosen(environment: Environment, known: Sequence[Op], words: Sequence[str]) -> list[Op]:
    named = {op.name: op for word in words for op in ops.named(known, word)}
    wanted = [*named.values()] if words else known
    chosen = [op for op in wanted if environment.toolchain.nvcc or not op.needs_cuda]
    if skipped := [op.name for op in wanted if op not in chosen]:
        if insisted := [word for word in words if word in skipped]:
            raise ToolpinError(
                f"`{insisted[0]}` needs CUDA, and this environment has no nvcc",
                hint="`toolpin init --gpu h100` locks one; building needs no GPU",
            )
        console.note(f"skipped {quoted(skipped)}: this environment has no CUDA")
    if chosen and not (environment.prefix / "bin" / "ccache").exists():
        names = quoted([op.name for op in chosen])
        step = f"run `toolpin add{environment.workspace.flag_for(environment.name)} ccache`"
        if words or not all(op.version for op in chosen):
            raise ToolpinError(f"building {names} ahead needs ccache", hint=step)
        console.note(f"skipped {names}; to build these ahead, {step}")
        return []
    return chosen


class _Build:
    def __init__(self, environment: Environment, op: Op, *, rebuild: bool) -> None:
        self._environment, self._op, self._rebuild = environment, op, rebuild
        # Not in the system's temporary folder, from which a library may not load.
        self._work = environment.state / "ahead"
        self._log = environment.state / "logs" / f"first-use.{op.name}.log"
        self._seen = watching.Seen(environment, self._work)
        self._command = f"toolpin build{environment.workspace.flag_for(environment.name)} {op.name}"

    def run(self, kept: Results) -> None:
        """If it fails, its folder stays until the next build, and so does an earlier result."""
        op, started = self._op, time.monotonic()
        shutil.rmtree(self._work, ignore_errors=True)
        self._work.mkdir()
        files.write(self._log, "")
        with console.progress(f"Building `{op.name}`") as show, on_slurm.build(0) as more:
            jobs = self._environment.variables.get("MAX_JOBS", "")
            at_once = resources.given_jobs(jobs) or 1
            meter = progress.Progress(show, str(self._work), self._log, 0, at_once)
            stops = [
                self._once(at, one, meter, more) for at, one in enumerate(self._for_each_gpu())
            ]
        reports = Report.received(str(self._work))
        if op.version and not reports:
            shutil.rmtree(self._work, ignore_errors=True)
            console.say(f"Nothing to build: `{op.name}` loads without a compiler")
            return
        if not results.sizes(self._work):
            raise self._kept_nothing(reports)
        kept.keep(op, self._work, self._seen.sources(kept.places))
        if stop := next(filter(None, stops), None):
            console.warn(
                f"`{op.name}` has stopped after its build, since {stop}\nits files are kept, but "
                f"nothing that it would compile later; in {op.table}, let it only load its kernels"
            )
        else:
            self._seen.note(op, kept.folder(op))
        shutil.rmtree(self._work, ignore_errors=True)
        self._tell(reports, time.monotonic() - started)

    def _for_each_gpu(self) -> list[Environment]:
        """A job sees one kind of GPU, and a loader may choose its flags by that."""
        whole, toolchain = self._environment, self._environment.toolchain
        if not toolchain.nvcc or not self._op.entry.target_gpu:
            return [whole]
        gpus = {arch.capability: arch for arch in toolchain.archs}.values()
        parts = (replace(toolchain, archs=(gpu,)) for gpu in gpus)
        return [
            replace(whole, installation=replace(whole.installation, toolchain=t)) for t in parts
        ]

    def _once(
        self, number: int, environment: Environment, meter: progress.Progress, more: dict[str, str]
    ) -> str | None:
        """Returns the line that has used the GPU, if the op has stopped there after a build."""
        op, folder = self._op, self._work / str(number)
        given = surroundings.variables(environment, op, folder) | more
        given = recording.watched(given, of_python := str(folder / "events"))
        given |= {AHEAD_VARIABLE: str(self._work), "TOOLPIN_BUILD_NETWORK": "1"}
        given |= {"CCACHE_RECACHE": "1"} if self._rebuild else {}
        command = [str(environment.paths.python), "-u", "-c", _AS_A_SCRIPT, op.name, op.code]
        before, said = len(Report.received(str(self._work))), bytearray()
        with self._log.open("ab", buffering=0) as log:
            if environment is not self._environment:
                log.write(f"toolpin: for {arch_list(environment.toolchain.archs)}\n".encode())

            def hear(piece: bytes) -> None:
                said.extend(piece)
                log.write(piece)
                meter.tick()

            code = process.follow(command, hear, given, environment.workspace.root)
        output, of_launcher = said.decode(errors="replace"), self._work / "events"
        written = self._seen.add(events.read(of_python), events.read(str(of_launcher)))
        of_launcher.unlink()
        built = {
            place: library
            for path in filter(Path.is_file, written)
            for place, library in proof.libraries(
                environment, [path], path.parent, in_place=True
            ).items()
        }
        has_compiled = len(Report.received(str(self._work))) > before
        why = _why(code or 0, output)
        is_stopped = bool(code and USE in why and built and has_compiled)
        if code and not is_stopped:
            raise failure.failed(op.name, why, self._log, output, self._hint(why))
        found = device_code.of(built.values())
        if op.needs_cuda and built and not found:
            raise self._failed("it was built without its CUDA code", self._way_out())
        if fault := proof.fault(environment, op.entry.name, built, found, False, self._command):
            raise self._failed(fault.text, fault.hint or self._way_out())
        return why.removeprefix("RuntimeError: ") if is_stopped else None

    def _failed(self, why: str, hint: str) -> BuildFailed:
        return failure.failed(self._op.name, why, self._log, hint=hint)

    def _way_out(self) -> str:
        op = self._op
        if op.version:
            return f"`{op.name.partition('.')[2]} = false` in {op.table} leaves that op out"
        return f"after a change to its sources or to its line in {op.table}, run `{self._command}`"

    def _hint(self, why: str) -> str:
        op, flag = self._op, self._environment.workspace.flag_for(self._environment.name)
        if USE in why:
            return (
                f"in {op.table}, call its loader and not its kernel; or build on a machine with a "
                f"GPU, with `target-gpu = false` in `[tool.toolpin.extensions.{op.entry.name}]`"
            )
        if why.startswith("ModuleNotFoundError"):
            return (
                "it runs in the workspace's folder; import the module from there, or add its "
                f"package with `toolpin add{flag}`"
            )
        return self._way_out()

    def _kept_nothing(self, reports: Sequence[Report]) -> BuildFailed:
        if reports:
            return self._failed(
                "ccache has kept none of its files",
                "it keeps only files that are compiled one at a time, with `-c`, and only while "
                "its own settings, such as `CCACHE_DISABLE`, do not turn it off",
            )
        return self._failed(
            "it has compiled nothing",
            f"its code in {self._op.table} must call the loader; if that finds a library of its "
            "own and skips the build, delete that library",
        )

    def _tell(self, reports: Sequence[Report], seconds: float) -> None:
        name = self._op.name
        for change in dict.fromkeys(change for one in reports for change in one.changes):
            console.note(f"`{name}`: {change}")
        if self._seen.is_native:
            console.note(f"`{name}` uses `-march=native`, so another processor compiles it again")
        console.say(
            f"Built `{name}` in {console.duration(seconds)}: {progress.summary([*reports])}"
        )


def _why(code: int, output: str) -> str:
    """A framework's import may print the errors of compiles that only test for a library."""
    if code < 0:
        return f"it was ended by signal {-code}"
    raised = output[max(output.rfind("Traceback (most recent call last)"), 0) :]
    of_ninja = output.partition("\nFAILED: ")[2]
    return failure.first_error(of_ninja or (output if "CalledProcessError" in raised else raised))
