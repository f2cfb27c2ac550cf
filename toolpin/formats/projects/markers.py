"""Environment markers, judged for a Linux target whose Python may not be chosen yet."""

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName

from toolpin.formats.projects.model import Want
from toolpin.toolchain.versions import satisfies

Setting = dict[str, str]

_MINORS = (12, 13, 11, 14, 10, 15, 9, 8, 7)
"""The Pythons to consider, the likeliest first."""


def settings(python: str | None) -> list[Setting]:
    """The machines and Pythons that the workspace may turn out to have, the likeliest first."""
    every = [f"3.{minor}.{patch}" for minor in _MINORS for patch in (20, 0)]
    allowed = [version for version in every if satisfies(version, python)] or every
    return [setting(machine, version) for machine in ("x86_64", "aarch64") for version in allowed]


def setting(machine: str, python: str) -> Setting:
    return {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": machine,
        "platform_release": "6.0",
        "platform_version": "",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "implementation_version": python,
        "python_full_version": python,
        "python_version": python.rpartition(".")[0],
        "extra": "",
    }


def applies(want: Want, setting: Setting) -> bool:
    try:
        return want.marker is None or want.marker.evaluate(setting)
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError):
        raise want.line.error(
            "has a marker that cannot be evaluated", 'write it like `; sys_platform == "linux"`'
        ) from None
