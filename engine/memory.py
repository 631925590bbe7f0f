"""How the process gets its memory."""

import ctypes
import sys

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Call before any thread starts.

    glibc hands each large block back to the system when it is freed, so every step of GPT-1 would fault in
    over a gigabyte again. Only its first arena can keep such blocks, hence one arena for all threads.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_ARENA_MAX, 1)
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)
