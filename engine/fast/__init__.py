"""Speed tricks. Each computes what the plain code does, and the rest of the engine uses only these names."""

from engine.fast.agreement import checked_numpy_steps
from engine.fast.kernels import streamlined, use_fast_kernels, without_onednn

__all__ = ["checked_numpy_steps", "streamlined", "use_fast_kernels", "without_onednn"]
