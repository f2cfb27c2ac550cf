"""Environment markers, judged for a Linux target whose Python may not be chosen yet."""

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName

from toolpin.exchange.projects.model import Want
from toolpin.toolchain.pypi.markers import marker_values
from toolpin.toolchain.request import PLATFORMS
from toolpin.toolchain.versions import satisfies

Setting = dict[str, str]

_MINORS = (12, 13, 11, 14, 10, 15, 9, 8, 7)
"""The Pythons to consider, the likeliest first."""


def settings(python: str | None) -> list[Setting]:
    """The machines and Pythons that the workspace may turn out to have, the likeliest first."""
    every = [f"3.{minor}.{patch}" for minor in _MINORS for patch in (20, 0)]
    allowed = [version for version in every if satisfies(version, python)] or every
    return [marker_values(platform, version) for platform in PLATFORMS for version in allowed]


def applies(want: Want, setting: Setting) -> bool:
    try:
        return want.marker is None or want.marker.evaluate(setting)
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError):
        raise want.line.error(
            "has a marker that cannot be evaluated", 'write it like `; sys_platform == "linux"`'
        ) from None
