"""``Matmul``: a planned product."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from typing import Any

from pylaunch._core import MatmulBase
from pylaunch.blaslt import _problem, _request, _saved, _tuning
from pylaunch.blaslt._algorithm import Algorithm, suggest

_MOST_CANDIDATES = 1024


class Matmul(MatmulBase):
    """A plan for ``out = epilogue(alpha * a @ b + beta * out + bias)`` on arrays laid out like these.

    Call it as ``plan(a, b, out, alpha=1, beta=0, stream=None)``. ``a``, ``b`` and ``out`` only give the plan
    its shapes, strides, dtypes and alignment. It keeps ``bias`` and the scales, and every call reads them.

    ``epilogue`` is ``"relu"`` or ``"gelu"``. ``compute="tf32"`` lets float32 inputs be rounded to TF32. The
    scales multiply fp8 operands, and each is a number or an array of one float32.
    """

    __slots__ = ("__weakref__", "_algorithm", "_lock", "_problem")

    def __init__(
        self,
        a: Any,
        b: Any,
        out: Any,
        *,
        bias: Any = None,
        epilogue: str | None = None,
        compute: Any = None,
        max_workspace: int = 32 << 20,
        a_scale: Any = None,
        b_scale: Any = None,
        out_scale: Any = None,
    ) -> None:
        arrays, scales = {"a": a, "b": b, "out": out}, {"a": a_scale, "b": b_scale, "out": out_scale}
        self._problem = _problem.arrange(
            _request.check(arrays, scales, bias, epilogue, compute, max_workspace)
        )
        self._lock = threading.RLock()  # keeps the runner that of the chosen algorithm
        self.algorithm = self.algorithms(1)[0]

    def algorithms(self, count: int = 8) -> list[Algorithm]:
        """At most ``count`` of the heuristic's candidates, best first."""
        if operator.index(count) < 0:
            raise ValueError(f"Matmul: count: must not be negative, got {count}")
        return suggest(self._problem, min(count, _MOST_CANDIDATES))

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm that calls use. Assign another, or change this one's ``config``."""
        return self._algorithm

    @algorithm.setter
    def algorithm(self, algorithm: Algorithm) -> None:
        if not isinstance(algorithm, Algorithm):
            raise TypeError(f"Matmul: algorithm: expected an Algorithm, got {type(algorithm).__name__}")
        if algorithm._problem is not self._problem:
            theirs, ours = algorithm._problem.request.types, self._problem.request.types
            if theirs != ours:
                raise ValueError(f"Matmul: algorithm: it is made for {theirs}, and the plan is for {ours}")
            algorithm = Algorithm._make(self._problem, algorithm._opaque)
        with self._lock:
            algorithm._on_change = weakref.WeakMethod(self._forget_runner)
            checked = algorithm._runnable()
            self._call = self._problem.runner(checked.opaque, checked.workspace)
            self._algorithm = algorithm

    def autotune(self, count: int = 16, *, flush_l2: bool = False, stream: Any = None) -> Algorithm:
        """Chooses and gives the fastest algorithm that computes the right result.

        It times the present one, ``count`` candidates, and variations of the best ones' tile and split-K.
        It works on arrays of its own, and needs as much free memory as ``a``, ``b`` and ``out`` take.
        """
        candidates = [self.algorithm, *self.algorithms(count)]
        self.algorithm = _tuning.fastest(self._problem, candidates, flush_l2, stream)
        return self.algorithm

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the chosen algorithm to a file."""
        _saved.write(path, self._problem.request, self.algorithm._runnable().opaque)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Chooses a saved algorithm. One for another product, library version or GPU is a ValueError."""
        self.algorithm = Algorithm._make(self._problem, _saved.read(path, self._problem.request))

    def __reduce__(self) -> str:
        raise TypeError("a Matmul cannot be copied or pickled: plan again, and use save and load")

    def __repr__(self) -> str:
        copied = [name for name, operand in self._problem.operands.items() if operand.copy_strides]
        return f"<Matmul {self._problem.request}{', copying ' if copied else ''}{' and '.join(copied)}>"

    def _forget_runner(self) -> None:
        """A configuration may be invalid between two changes, so the next call checks it."""
        with self._lock:
            self._call = self._check_and_call

    def _check_and_call(self, *args: Any, **keywords: Any) -> None:
        with self._lock:
            self.algorithm = self._algorithm
        self(*args, **keywords)
