"""The values against which a requirement's marker is evaluated."""

from toolpin.toolchain.versions import minor

_SYSTEMS = {"linux": ("Linux", "linux"), "osx": ("Darwin", "darwin"), "win": ("Windows", "win32")}


def marker_values(platform: str, python: str) -> dict[str, str]:
    """The values for a conda platform. A Python series stands for its newest release."""
    system, _, machine = platform.partition("-")
    name, sys_platform = _SYSTEMS.get(system, _SYSTEMS["linux"])
    full = python if python.count(".") > 1 else f"{minor(python)}.99"
    return {
        "os_name": "nt" if system == "win" else "posix",
        "sys_platform": sys_platform,
        "platform_system": name,
        "platform_machine": {"64": "AMD64" if system == "win" else "x86_64"}.get(machine, machine),
        "platform_release": "6.0",
        "platform_version": "",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "implementation_version": full,
        "python_full_version": full,
        "python_version": minor(python),
        "extra": "",
    }
