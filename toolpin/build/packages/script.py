"""What a package's build scripts give away, without running them."""

import re
from functools import cached_property
from pathlib import Path

from toolpin.build.inputs.variables import is_machines
from toolpin.build.packages import local_files

_SCRIPTS = ("setup.py", "pyproject.toml", "CMakeLists.txt", "build*.py", "*build*/*.py")
_UNDECLARED = {
    "pkg_resources": "setuptools<82",
    "packaging": "packaging",
    "wheel": "wheel",
    "psutil": "psutil",
    "numpy": "numpy",
    "Cython": "cython",
    "pybind11": "pybind11",
}
"""Modules that scripts often import without declaring them, and what provides each."""
_NOT_BUILT = re.compile(r"(^|/)(third.?party|external|tests?|examples?|benchmarks?|docs?|cutlass)/")


class Script:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        paths = sorted({path for name in _SCRIPTS for path in folder.glob(name) if path.is_file()})
        self._texts = {path: path.read_text("utf-8", "replace") for path in paths}
        self._text = "\n".join(self._texts.values())

    @property
    def uses_torch(self) -> bool:
        return bool(re.search(r"(import|from) torch\b|find_package\(\s*Torch", self._text))

    @property
    def may_download_a_wheel(self) -> bool:
        return bool(re.search(r"\.whl\b", self._text) and re.search(r"urllib|requests", self._text))

    @cached_property
    def sources(self) -> list[Path]:
        """The files that it is likely to compile."""
        return [path for path in self._files if path.suffix in (".c", ".cc", ".cpp", ".cu")]

    @cached_property
    def _files(self) -> list[Path]:
        paths = (path.relative_to(self._folder) for path in local_files.walk(self._folder))
        return [path for path in paths if not _NOT_BUILT.search(str(path))]

    @property
    def uses_plain_make(self) -> bool:
        """Whether it has a Makefile written by hand, which keeps its objects among the sources."""
        names = {path.name for path in self._files}
        return "Makefile" in names and not {"configure", "Makefile.in"} & names

    @property
    def undeclared(self) -> list[str]:
        setup = self._texts.get(self._folder / "setup.py", "")
        imported = re.findall(r"^(?:from|import) (\w+)", setup, re.MULTILINE)
        return sorted({_UNDECLARED[name] for name in imported if name in _UNDECLARED})

    @cached_property
    def variables(self) -> list[str]:
        """Those that it spells, but for the ones that describe the machine."""
        quoted = re.findall(r"""(?:["']|ENV\{)([A-Z][A-Z0-9_]+)["'}]""", self._text)
        return sorted({name for name in quoted if not is_machines(name)})

    def switches(self, *, cuda: bool) -> dict[str, str]:
        """The customary variables that mean "compile it, although there is no GPU here"."""
        found = {name: "TRUE" for name in self.variables if name.endswith("_FORCE_BUILD")}
        forcing = [name for name in self.variables if name.endswith("_FORCE_CUDA")]
        return found | dict.fromkeys(["FORCE_CUDA", *forcing] if cuda else (), "1")
