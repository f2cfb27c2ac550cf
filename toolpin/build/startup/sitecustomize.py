"""Python imports this at its start. A variable turns on each module, and has its settings."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_MODULES = {"TOOLPIN_BUILD_READS": "_toolpin_reads"}


def _run_the_hidden_one() -> None:
    """The environment may have a `sitecustomize` of its own."""
    others = [one for one in sys.path if one != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


for _variable, _module in _MODULES.items():
    if os.environ.get(_variable):
        importlib.import_module(_module).start(os.environ[_variable])
_run_the_hidden_one()
