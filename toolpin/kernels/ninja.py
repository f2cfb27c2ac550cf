"""A build folder, in which ninja runs the steps whose results are out of date."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from toolpin import console, files
from toolpin.errors import BuildFailed, ToolpinError
from toolpin.host import process
from toolpin.kernels.plan import SPECS, Plan, Step, Tools
from toolpin.kernels.recipe import quoted
from toolpin.kernels.results import Results

_STATUS = re.compile(r"\[toolpin (\d+)/(\d+)\] (.*)")
_FAILED = re.compile(r"FAILED: (?:\[code=\d+\] )?(\S+)")


class BuildFolder:
    def __init__(self, path: Path, tools: Tools) -> None:
        self.path = path
        self.tools = tools
        self.restored: set[str] = set()
        """The recipes for which a result came from the cache."""
        self._results = Results(path, tools.environment)

    def outdated(self, plan: Plan) -> list[Step]:
        """The steps of `plan` that must run, once the cache has given what it has."""
        self._lay_out(plan)
        steps: list[Step] = []
        for step in plan.steps:
            if any(earlier.output in step.after for earlier in steps):
                steps.append(step)
            elif not self._results.is_up_to_date(plan, step):
                if self._results.restore(plan, step):
                    self.restored.add(plan.recipe.name)
                else:
                    steps.append(step)
        return steps

    def make(self, plans: Sequence[Plan], *, rebuild: bool = False) -> list[str]:
        """Bring the libraries of `plans` up to date. Returns the recipes that needed work."""
        due = []
        for plan in plans:
            self._lay_out(plan)
            due += [(plan, step) for step in (plan.steps if rebuild else self.outdated(plan))]
        if not due:
            return []
        work = dict.fromkeys(plan.recipe.name for plan, _ in due)
        steps = [step for _, step in due]
        for step in steps:
            self._results.discard(step)
            process.announce(step.command)
        self._write_specs()
        script = self.path / "build.ninja"
        files.write(script, os.fsencode(_script(steps)))
        script.touch()
        started = script.stat().st_mtime_ns

        with console.progress(f"Building {', '.join(work)}") as report:
            code, finished, lines = self._run(report)

        failed = [found[1] for line in lines if (found := _FAILED.match(line))]
        self._results.look_again()
        for plan, step in due:
            if step.output in finished and step.output not in failed:
                self._results.record(plan, step, started)
        output = _for_reading(lines, plans)
        if output:
            console.say("\n".join(f" {line}" for line in output.splitlines()))
        if code:
            names = dict.fromkeys(name.partition("/")[0] for name in failed) or work
            raise BuildFailed(
                f"could not build {quoted(names)}",
                output="\n".join(lines),
                hint=f"the compiler's output is above; the files are in `{self.path}`, "
                "with the commands in `build.ninja`",
            )
        return list(work)

    def _lay_out(self, plan: Plan) -> None:
        (self.path / plan.recipe.name).mkdir(parents=True, exist_ok=True)
        for name, target in plan.links.items():
            files.link(self.path / name, target)
        for name, text in plan.texts.items():
            files.write(self.path / name, os.fsencode(text))

    def _write_specs(self) -> None:
        if not (self.path / SPECS).exists():
            command = [self.tools.cxx, "-dumpspecs"]
            done = process.capture(command, env=self.tools.variables)
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip()
                raise ToolpinError(
                    f"`{self.tools.cxx}` does not run: {said}",
                    hint=f"delete `{self.tools.environment.prefix}` and run `toolpin install`",
                )
            files.write(self.path / SPECS, done.stdout)

    def _run(self, report: Callable[[int, int], None]) -> tuple[int, set[str], list[str]]:
        """Run ninja. Returns its exit code, the outputs whose steps ended, and what they said."""
        jobs = self.tools.variables.get("MAX_JOBS", "").strip()
        limit = [f"-j{jobs}"] if jobs.isdecimal() and int(jobs) else []
        finished: set[str] = set()
        lines: list[str] = []
        process.announce(command := [self.tools.ninja, *limit])
        with subprocess.Popen(
            command,
            cwd=self.path,
            env={**self.tools.variables, "NINJA_STATUS": "[toolpin %f/%t] "},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=process.ending_with_us(signal.SIGTERM),
        ) as ninja:
            try:
                for raw in ninja.stdout or ():
                    line = raw.decode(errors="replace").rstrip("\n")
                    console.trace(line)
                    if status := _STATUS.fullmatch(line):
                        report(int(status[1]), int(status[2]))
                        finished.add(status[3])
                    else:
                        lines.append(line)
            except BaseException:
                ninja.terminate()
                ninja.wait()
                raise
        return ninja.returncode, finished, lines


def _script(steps: Sequence[Step]) -> str:
    lines = ["rule run", "  command = $line", "  description = $out"]
    for step in steps:
        lines.append(" ".join(["\nbuild", f"{step.output}:", "run", *step.after]))
        lines.append("  line = " + shlex.join(step.command).replace("$", "$$"))
    return "\n".join(lines) + "\n"


def _for_reading(lines: Sequence[str], plans: Sequence[Plan]) -> str:
    """The compilers' words alone, with the user's own paths in place of the links to them."""
    commands = {shlex.join(step.command) for plan in plans for step in plan.steps}
    text = "\n".join(
        line
        for line in lines
        if line not in commands and not line.startswith(("FAILED: ", "ninja: build stopped"))
    )
    links = {name: str(target) for plan in plans for name, target in plan.links.items()}
    return re.sub(r"\b\w+/in\d+(?=/)", lambda found: links.get(found[0], found[0]), text).strip()
