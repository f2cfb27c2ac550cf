"""Check whether the installed extensions would load with this torch, without importing them."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from toolpin.diagnose import causes
from toolpin.diagnose.doctor.interpreter import Torch
from toolpin.diagnose.doctor.inventory import Installed, Owners, requirement
from toolpin.diagnose.doctor.loader import Loader, cudart_major
from toolpin.diagnose.remedy import REBUILD
from toolpin.system import elf
from toolpin.system.elf import TORCH_SYMBOL, Library, demangle
from toolpin.toolchain.rules import Finding
from toolpin.toolchain.versions import major, release

_TORCH_LIBRARY = re.compile(r"lib(c10|torch)(_(cpu|python|cuda\w*|hip))?\.so").fullmatch
_CUDA_LIBRARY = re.compile(r"lib(cu(dart|blas|blasLt|sparse|solver|fft|rand)|nvrtc)\.so\.").match
_CUDA_SYMBOL = re.compile(r"(__)?(cuda|cublas|cusparse|cusolver|cudnn|nccl|nvrtc)[A-Z]").match
_VARIANT = re.compile(r"(?<![a-z])((cuda|cu|rocm|torch|pt)[_-]?\d+([._]\d+)*|cpu)")


@dataclass(frozen=True)
class Fault:
    cause: str
    text: str
    severity: str = "error"
    wants_cuda_torch: bool = False


def read_ahead(files: list[Installed]) -> None:
    """Read the extensions' symbol tables early, while torch is still being imported."""
    for file in filter(_is_extension, files):
        _ = file.library.undefined, file.library.versions_needed


@functools.cache
def _is_extension(file: Installed) -> bool:
    if ".cpython-" in file.name and not file.is_module:
        return False  # It is for another Python.
    if any(map(_TORCH_LIBRARY, file.library.needed)):
        return True
    # A module may rely on `import torch` to load the libraries.
    return file.is_module and any(
        name.startswith("_Z") and TORCH_SYMBOL(name) for name in file.library.undefined
    )


class Extensions:
    def __init__(self, files: list[Installed], torch: Torch, loader: Loader) -> None:
        self._torch, self._loader = torch, loader
        self._files = [file for file in files if loader.fits(file.library)]
        self._by_name = {os.path.basename(file.name): file.library for file in self._files}
        own = sorted(Path(torch.folder, "lib").glob("*.so*"))
        self._own = {path.name: found for path in own if (found := elf.read(str(path)))}
        self._asked: set[str] = set()
        self._provided: set[str] = set()
        self.examined = list(filter(_is_extension, self._files))

    def findings(self) -> Iterator[Finding]:
        """Yield one finding for each package and cause."""
        owners, for_cuda = Owners(), []
        packages: dict[tuple[str, str, str], list[tuple[Installed, Fault]]] = defaultdict(list)
        for file, fault in self._faults():
            packages[(*owners.of(file), fault.cause)].append((file, fault))
        for (name, version, cause), faults in packages.items():
            file, fault = faults[0]
            package = f"{name} {version}".strip()
            others = (
                f"\n{len(faults) - 1} more of its libraries have this problem" if faults[1:] else ""
            )
            evidence = f"{package}: `{file.library.path}` {fault.text}{others}"
            source = requirement(file.site, name, version)
            fix = self._fix(cause, name)
            yield Finding(cause, fault.severity, evidence, fix, remedy=REBUILD, package=source)
            if any(fault.wants_cuda_torch for _, fault in faults):
                for_cuda.append(package)
        if for_cuda:
            needs = f"{', '.join(for_cuda)} {'need' if for_cuda[1:] else 'needs'}"
            evidence = f"torch {self._torch.version} has no CUDA, which {needs}"
            fix = "install a CUDA build of torch, or CPU builds of those packages"
            yield Finding("torch-cpu-only", "error", evidence, fix)

    def _fix(self, cause: str, package: str) -> str:
        if cause in ("libstdcxx-too-old", "glibc-mismatch"):
            return causes.known()[cause].fix
        build = f"CUDA {self._torch.cuda}" if self._torch.cuda else "the CPU"
        return f"install a build of {package} for torch {self._torch.version} and {build}"

    def _faults(self) -> Iterator[tuple[Installed, Fault]]:
        """Yield each library's fault. Of variants for each CUDA or torch, only one has to load."""
        variants = defaultdict(list)
        for file in self._files:
            variants[file.site, file.top, _VARIANT.sub("*", file.name)].append(file)
        examined = set(self.examined)
        for group in variants.values():
            judged = ((f, self._fault(f) if f in examined else self._beside(f)) for f in group)
            faults = [(file, fault) for file, fault in judged if fault]
            if len(group) == 1:
                yield from faults
            elif len(faults) == len(group):
                yield from (pair for pair in faults if self._is_for_this_cuda(pair[0]))

    def _is_for_this_cuda(self, file: Installed) -> bool:
        named = re.search(r"(?<![a-z])cu(?:da)?[_-]?(\d\d)", file.name)
        return not named or int(named[1]) == major(self._torch.cuda or "0")

    def _beside(self, file: Installed) -> Fault | None:
        """Check a module that uses CUDA without torch. It may be optional, so this only warns."""
        if file.is_module and any(map(cudart_major, file.library.needed)):
            for name in filter(cudart_major, self._dependencies(file.library)[1]):
                text = f"needs `{name}`, which is not in this environment"
                return Fault("cuda-library-missing", text, "warning")
        return None

    def _fault(self, file: Installed) -> Fault | None:
        torch, library = self._torch, file.library
        reached, lacking = self._dependencies(library)
        missing = self._missing_symbols(file, reached, complete=not lacking)
        if name := next(filter(_TORCH_LIBRARY, lacking), None):
            text = f"needs `{name}`, which torch {torch.version} does not have"
            text += f", and {self._describe(missing)}" if missing else ""
            return Fault("torch-abi-mismatch", text, "error", "cuda" in name and not torch.cuda)
        if missing:
            return Fault("torch-abi-mismatch", self._describe(missing))
        built_with = f"was built with CUDA {torch.cuda}" if torch.cuda else "has no CUDA"
        if name := next(filter(_CUDA_LIBRARY, lacking), None):
            text = f"needs `{name}`, which is not in this environment; torch {built_with}"
            return Fault("cuda-library-missing", text)
        for one in (library, *reached):
            if fault := self._missing_version(one):
                through = "" if one is library else f"loads `{one.path}`, which "
                return Fault(fault.cause, through + fault.text)
        for name in library.needed if torch.cuda else ():
            if (cuda := cudart_major(name)) and cuda != major(torch.cuda or ""):
                text = f"loads the runtime of CUDA {cuda}, but torch {built_with}"
                return Fault("cuda-runtime-conflict", text, "warning")
        return None

    def _dependencies(self, library: Library) -> tuple[list[Library], list[str]]:
        """Return the libraries that are loaded with `library`, and the names of missing ones."""
        reached, lacking = [library], []
        for user in reached:
            for name in user.needed:
                # A package may load a library of its own or of another before the extension.
                found = (
                    self._loader.find(name, user) or self._own.get(name) or self._by_name.get(name)
                )
                if not found:
                    # The loader also searches the extension's own path for indirect dependencies.
                    if not self._loader.find(name, library):
                        lacking.append(name)
                elif found not in reached and found not in self._loader.loaded:
                    reached.append(found)
        return reached[1:], [name for name in lacking if name != "libcuda.so.1"]

    def _missing_symbols(
        self, file: Installed, reached: list[Library], complete: bool
    ) -> list[str]:
        """List missing torch and CUDA symbols. Others may come from the package's own libraries."""
        left = {
            name
            for name in set(file.library.undefined) - self._provided
            if (TORCH_SYMBOL(name) and (complete or not name.startswith("torch_")))
            or (complete and _CUDA_SYMBOL(name))
        }
        # Extensions need mostly the same torch symbols, so each symbol is looked up only once.
        fresh = left - self._asked
        self._asked |= fresh
        for provider in (*self._own.values(), *self._loader.loaded):
            if fresh:
                self._provided |= provider.defines(fresh)
                fresh = fresh - self._provided
        left -= self._provided
        siblings = (other.library for other in self._files if other.top == file.top)
        for provider in (*reached, *siblings) if left else ():
            left -= provider.defines(left)
        return sorted(left)

    def _describe(self, missing: list[str]) -> str:
        names = list(map(demangle, missing))
        count = "a symbol" if len(names) == 1 else f"{len(names)} symbols"
        text = f"needs {count} that torch {self._torch.version} and its libraries lack"
        other_string = "std::string" if self._torch.cxx11_abi else "std::__cxx11::"
        if any(other_string in name for name in names):
            text += f"; it was built with `_GLIBCXX_USE_CXX11_ABI={int(not self._torch.cxx11_abi)}`"
        return text + "".join(f"\n  {name}" for name in names[:3])

    def _missing_version(self, library: Library) -> Fault | None:
        needs = sorted(library.versions_needed, key=lambda need: release(need[1].split("_")[-1]))
        for name, version in reversed(needs):
            found = self._loader.find(name, library)
            if found and found.versions and version not in found.versions:
                text = f"needs version `{version}`, which `{found.path}` lacks"
                if version.startswith(("GLIBCXX_", "CXXABI_", "GCC_")):
                    return Fault("libstdcxx-too-old", text)
                if version.startswith("GLIBC_"):
                    return Fault("glibc-mismatch", text)
        return None
