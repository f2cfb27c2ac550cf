"""Code that runs inside a build's own Python, before the build's.

That Python may be as old as 3.7 and has no toolpin, so these modules import only its own library.
"""

import os
from collections.abc import Mapping


def variables(around: Mapping[str, str]) -> dict[str, str]:
    """With these, each Python that starts finds `sitecustomize.py` in this folder."""
    own, others = os.path.dirname(__file__), around.get("PYTHONPATH")
    folders = [one for one in others.split(os.pathsep) if one != own] if others else []
    return {"PYTHONPATH": os.pathsep.join([own, *folders])}
