"""Lets `assert_close` recognise the plain NumPy arrays that `per_thread` returns, by their base."""

from __future__ import annotations

from typing import Any

import numpy as np

WARP_SIZE = 32


class _Owner(np.ndarray[Any, np.dtype[Any]]):
    threads_per_block: int


def mark(values: np.ndarray[Any, Any], threads_per_block: int) -> np.ndarray[Any, Any]:
    """A copy of `values`, which has one element a thread, block after block."""
    owner = _Owner(values.shape, values.dtype)
    owner[...] = values
    owner.threads_per_block = threads_per_block
    return owner.view(np.ndarray)


def locate(values: object, position: int) -> tuple[int, int, int] | None:
    """The block, warp and lane of an element, counted in C order, if `values` is all of a marked array."""
    if not isinstance(values, np.ndarray) or not values.flags.c_contiguous:
        return None
    owner = values.base
    while isinstance(owner, np.ndarray) and not isinstance(owner, _Owner):
        owner = owner.base
    if not isinstance(owner, _Owner) or (values.size, values.nbytes) != (owner.size, owner.nbytes):
        return None
    block, thread = divmod(position, owner.threads_per_block)
    return block, thread // WARP_SIZE, thread % WARP_SIZE
