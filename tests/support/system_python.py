"""The distribution's own Python."""

from pathlib import Path

from support.doctor import MACHINE

SYSTEM = Path("/usr/bin/python3").resolve()
OWN_CONFIG = Path(f"/usr/include/{MACHINE}-linux-gnu/{SYSTEM.name}")
