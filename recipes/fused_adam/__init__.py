"""Adam and AdamW on NVIDIA GPUs: hundreds of tensors in one launch."""

from .optimizer import FusedAdam

__all__ = ["FusedAdam"]
