"""Tunes glibc's allocator so that each training step reuses the previous step's host memory."""

import ctypes
import platform
from collections.abc import Hashable
from functools import lru_cache

# glibc's names, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@lru_cache(maxsize=1)
def keep_freed_memory(work: Hashable) -> None:
    """Stops glibc returning freed memory to the kernel. A call with a new `work` releases it first.

    By default glibc returns each large tensor to the kernel, which must then fault in and zero the
    pages of the next: a gigabyte in every step of a ResNet-18. This affects the whole process, so
    it is for workers and not for a user's own program. With another C library it does nothing.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    libc.malloc_trim(0)
