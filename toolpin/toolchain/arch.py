"""GPU architectures, in the format of `TORCH_CUDA_ARCH_LIST`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from toolpin.errors import UsageError

_SPELLING = re.compile(
    r"(?:sm|compute|cc)?[_-]?(?:(\d{1,2})\.(\d)|(\d{1,2})(\d))([af]?)(\+ptx)?", re.IGNORECASE
)


@dataclass(frozen=True, order=True)
class Arch:
    major: int
    minor: int
    variant: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> "Arch":
        """Read `9.0`, `90`, `sm_90`, `9.0a` or `9.0+PTX`."""
        found = _SPELLING.fullmatch(text.strip())
        if not found or int(found[1] or found[3]) < 2:
            raise UsageError(
                f"`{text}` is not a GPU architecture",
                hint="write it as `9.0`, `sm_90`, `9.0a` or `8.0;9.0+PTX`, or name the GPU "
                "with `--gpu h100`",
            )
        major, minor = int(found[1] or found[3]), int(found[2] or found[4])
        return cls(major, minor, found[5].lower(), bool(found[6]))

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor

    @property
    def name(self) -> str:
        """Without the request for PTX: `9.0a`."""
        return f"{self.major}.{self.minor}{self.variant}"

    @property
    def gencode(self) -> list[str]:
        """The nvcc flags that build for this architecture."""
        number = f"{self.major}{self.minor}{self.variant}"
        kinds = ("sm", "compute") if self.ptx else ("sm",)
        return [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]

    def runs_on(self, gpu: "Arch") -> bool:
        """Whether code built for this architecture runs on `gpu`, natively or through PTX."""
        if self.variant == "a":
            return self.capability == gpu.capability
        if self.ptx and not self.variant:
            return self.capability <= gpu.capability
        return self.major == gpu.major and self.minor <= gpu.minor

    def __str__(self) -> str:
        return self.name + ("+PTX" if self.ptx else "")


def parse_archs(texts: Iterable[str]) -> tuple[Arch, ...]:
    """Read lists split by `;`, `,` or spaces, into order and without repeats."""
    words = (
        word for text in texts for word in re.split(r"[;,\s]+", re.sub(r"\s*\+\s*", "+", text))
    )
    return merge_archs(Arch.parse(word) for word in words if word)


def merge_archs(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """In order, one for each name; where one of them asks for PTX, that one."""
    return tuple({arch.name: arch for arch in sorted(archs)}.values())


def arch_list(archs: Iterable[Arch]) -> str:
    return ";".join(map(str, archs))
