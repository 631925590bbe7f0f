"""Faster code that gives the same results as the plain code. The engine imports only the names below."""

from engine.fast.agreement import checked_numpy_steps
from engine.fast.kernels import inference_copy, use_fast_kernels, without_onednn

__all__ = ["checked_numpy_steps", "inference_copy", "use_fast_kernels", "without_onednn"]
