"""Watches the extension's own heap allocations, for the rest of the process."""

import ctypes
from pathlib import Path

from pylaunch import _core
from tools import toolchain


class Heap:
    def __init__(self):
        library = ctypes.CDLL(str(toolchain.build_library("heap.so", [Path(__file__).with_suffix(".c")])))
        assert library.heap_watch(_core.__file__.encode()) > 0
        self._attempts, self._live, self._failing = (
            ctypes.c_long.in_dll(library, f"heap_{name}") for name in ("attempts", "live", "failing_attempt")
        )

    @property
    def attempts(self):
        return self._attempts.value

    @property
    def live(self):
        """Blocks allocated less blocks freed."""
        return self._live.value

    def fail(self, *, skip):
        self._failing.value = self.attempts + skip

    def stop_failing(self):
        """Takes `fail` back, and tells whether it struck."""
        struck = self.attempts > self._failing.value
        self._failing.value = -1
        return struck
