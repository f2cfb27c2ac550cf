"""Adam, AdamW, clipping and the moving average in float64, to check a kernel against."""

import sys

# toolpin's own code imports `_adam.reference`, because a user's recipe may take this module's name.
from ._adam import reference
from ._adam.reference import *  # noqa: F403 (for type checkers)

sys.modules[__name__] = reference
