"""One call of a compiler: rewrite its arguments, wait for a slot, and run it under ccache."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace

from toolpin.build.launcher import depfile, flags, standing
from toolpin.build.launcher.option_files import OptionFiles
from toolpin.build.launcher.settings import Report, Settings
from toolpin.build.launcher.slots import Slots
from toolpin.toolchain.arch import parse_archs

_KILLED = re.compile(
    rb"Killed signal terminated|due to signal 9\b|^Killed$|: Killed\b|std::bad_alloc"
    rb"|[Oo]ut of memory|[Mm]emory allocation failure|virtual memory exhausted",
    re.MULTILINE,
).search
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_CCACHE_PLACES = ("CCACHE_DIR", "CCACHE_CONFIGPATH")
_DEPENDENCIES = {"-MD", "-MMD", "--generate-dependencies-with-compile"}


def main(settings_file: str, stand_in: str, *given: str) -> int:
    settings, variables = Settings.load(settings_file), dict(os.environ)
    compiler = settings.compilers[stand_in]
    arguments, changes = list(given), list[str]()
    if is_nvcc := os.path.basename(compiler) == "nvcc":
        before, after = (variables.pop(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        arguments = [*shlex.split(before), *arguments, *shlex.split(after)]
    option_files = OptionFiles(is_nvcc=is_nvcc)
    arguments = [*option_files.expand(arguments)]
    if settings.standing:
        settings = standing.for_call(settings, settings.standing, arguments)
    if is_nvcc:
        arguments = [_real(one, settings) for one in flags.without_threads(arguments)]
        arguments, changes = flags.for_target(arguments, parse_archs([settings.archs]))
    arguments, lifted = flags.with_standard(arguments, settings.standard)
    if settings.standing:
        arguments = standing.completed(settings, settings.standing, arguments, is_nvcc)
    if flags.links(arguments):
        arguments += settings.link_flags
    if not (sources := flags.sources(arguments)):
        os.execve(compiler, [compiler, *arguments], variables)
    if is_nvcc or not sources[0].endswith(".c"):
        arguments += settings.nvcc_flags if is_nvcc else settings.cxx_flags
    if settings.standing:
        with tempfile.TemporaryDirectory(prefix="toolpin-") as scratch:
            job = _Compile(replace(settings, scratch=scratch), compiler, arguments, variables)
            code = job.run(changes)[0]
        sys.stderr.writelines(f"toolpin: {change}\n" for change in changes + lifted)
        return code
    job = _Compile(settings, compiler, arguments, variables)
    code, is_cached, seconds = job.run(changes)
    is_probe = bool(re.search(r"CMakeFiles/(CMakeScratch|CMakeTmp|\d)", os.getcwd()))
    is_probe |= sources[0].startswith(variables.get("TMPDIR", "/tmp") + "/")
    if not code and not is_probe:
        is_native = any(re.search(r"-m(arch|cpu)=native", one) for one in arguments)
        inputs = job.inputs([*sources, *option_files.read])
        report = Report(sources[0], is_cached, seconds, changes + lifted, is_native, inputs)
        report.send(settings.scratch)
    return code


def _real(argument: str, settings: Settings) -> str:
    """nvcc must call the host compiler itself: a stand-in would wait for nvcc's own slot."""
    head, sign, path = argument.rpartition("=")
    return head + sign + settings.compilers.get(path, path)


class _Compile:
    def __init__(
        self, settings: Settings, compiler: str, arguments: list[str], variables: dict[str, str]
    ) -> None:
        self._settings, self._variables = settings, variables | {"TMPDIR": settings.scratch}
        self._own = os.path.join(settings.scratch, f"{os.getpid()}-{time.monotonic_ns()}")
        self._command = [compiler, *arguments]
        if {"-c", "--compile", "-dc", "--device-c"} & set(arguments):
            # ccache judges by the headers that a compile lists, so each must list them all.
            self._command = ["-MD" if one == "-MMD" else one for one in self._command]
            if not _DEPENDENCIES & set(arguments) and len(flags.sources(arguments)) == 1:
                self._command += ["-MD", "-MF", f"{self._own}.d"]
            if settings.ccache:
                self._use_ccache(settings.ccache)
        elif not settings.standing:
            # Not `DEPENDENCIES_OUTPUT`, under which a missing `<header>` is only a warning.
            self._variables["SUNPRO_DEPENDENCIES"] = f"{self._own}.d object"

    def inputs(self, sources: list[str]) -> list[str]:
        names = [*sources]
        named = flags.without(self._command, ("-MF", "--dependency-output"))[1]
        for listing in named or [f"{self._own}.d"]:
            with suppress(OSError), open(listing, "rb") as file:
                names += depfile.prerequisites(file.read())
        paths = set(map(os.path.abspath, names))
        passing = (f"{self._settings.prefix}/", f"{self._settings.scratch}/")
        return sorted(path for path in paths if not path.startswith(passing))

    def _use_ccache(self, ccache: str) -> None:
        self._command.insert(0, ccache)
        own = {name: self._variables[name] for name in self._variables.keys() & _CCACHE_PLACES}
        own = own or {"CCACHE_CONFIGPATH": self._users_settings(ccache)}
        self._variables |= self._settings.ccache_variables | own
        self._variables["CCACHE_STATSLOG"] = f"{self._own}.stats"
        # ccache makes the paths in arguments relative, and takes those in variables as they are.
        base = self._variables["CCACHE_BASEDIR"]
        for name in self._variables.keys() & _SEARCH_PATHS if base else ():
            folders = self._variables[name].split(":")
            relative = (os.path.relpath(one) if one.startswith(base) else one for one in folders)
            self._variables[name] = ":".join(relative)

    def _users_settings(self, ccache: str) -> str:
        """A file with what ccache's own files say here. With our folder, it would not find them."""
        shown = subprocess.run(
            [ccache, "--show-config"], env=self._variables, stdout=subprocess.PIPE
        ).stdout
        lines = re.findall(rb"^\((?!default\)|environment\)).*?\) (\w+ = .*\n)", shown, re.M)
        with open(path := f"{self._own}.conf", "wb") as file:
            file.write(b"".join(lines).replace(b"$", b"$$"))
        return path

    def run(self, changes: list[str]) -> tuple[int, bool, float]:
        """The exit code, whether ccache had the result, and the seconds that it took."""
        slots, threads = Slots(self._settings.scratch, self._settings.jobs), self._settings.threads
        while True:
            with slots.one() as jobs:
                start = time.monotonic()
                code, said = self._once(threads if jobs == self._settings.jobs else 1)
            is_killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL) or (code and _KILLED(said))
            if not is_killed or (jobs == 1 and threads == 1):
                break
            slots.reduce(jobs := max(1, jobs // 2))
            threads = 1
            changes.append(
                f"a compiler ran out of memory, so the build went on with {jobs} at once"
            )
        sys.stderr.buffer.write(said)
        if is_killed and not _KILLED(said):
            sys.stderr.buffer.write(b"fatal error: Killed signal terminated program, run alone\n")
        is_cached = False
        with suppress(OSError), open(f"{self._own}.stats", "rb") as stats:
            is_cached = b"_cache_hit" in stats.read()
        return code if code >= 0 else 128 - code, is_cached, time.monotonic() - start

    def _once(self, threads: int) -> tuple[int, bytes]:
        # In a variable, since ccache would take another number for another compile.
        more = {"NVCC_APPEND_FLAGS": f"--threads={threads}"} if threads > 1 else {}
        owner = self._settings.owner
        with subprocess.Popen(
            self._command,
            env=self._variables | more,
            stderr=subprocess.PIPE,
            preexec_fn=os.setpgrp if owner else None,
        ) as running:
            while True:
                try:
                    said = running.communicate(timeout=0.25)[1]
                except subprocess.TimeoutExpired:
                    # Left running, the build would write into the folder of the next one.
                    if owner and not os.path.exists(f"/proc/{owner}/exe"):
                        os.killpg(running.pid, signal.SIGKILL)
                        sys.exit("the toolpin that started this build has ended")
                else:
                    return running.returncode, said
