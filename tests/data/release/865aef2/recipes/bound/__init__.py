"""The Python side of `bound`, an ordinary torch extension."""

from .. import _extension

scaled_add = _extension.load("bound").scaled_add
