"""Loads the library of a recipe of the kind `c`: `native_loader.load(recipe)`."""

import sys

# toolpin's own code imports `_native`, because a user's recipe may take this module's name.
from . import _native
from ._native import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = _native
