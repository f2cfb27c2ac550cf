"""What the kernel must compute, in plain torch and float64."""

from torch import Tensor


def scaled_add(x: Tensor, y: Tensor, scale: float) -> Tensor:
    return scale * x.double() + y.double()
