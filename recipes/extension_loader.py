"""Loads the module of a recipe of the kind `torch`: `extension_loader.load(recipe)`."""

import sys

# toolpin's own code imports `_extension`, because a user's recipe may take this module's name.
from . import _extension
from ._extension import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = _extension
