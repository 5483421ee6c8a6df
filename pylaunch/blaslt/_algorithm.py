"""One of cuBLASLt's ways to compute a plan's product."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from pylaunch.blaslt._attributes import Capabilities, Config
from pylaunch.blaslt._problem import Problem
from pylaunch.blaslt._request import Request

_SMALL_SIDE = 128
_BELOW_TMA_ALIGNMENT = 8


class Checked(NamedTuple):
    """An algorithm's bytes, with what the library said of them."""

    opaque: bytes
    workspace: int
    waves: float


class Algorithm:  # noqa: PLW1641 - it is mutable, and so not hashable
    """A kernel family with a configuration. Get one from ``plan.algorithms()`` or ``plan.algorithm``."""

    __slots__ = ("_checked", "_lock", "_on_change", "_opaque", "_problem")
    _problem: Problem
    _opaque: bytes
    _checked: Checked | None  # out of date unless it has the same bytes
    _lock: threading.RLock  # held from reading the bytes to replacing them
    _on_change: Callable[[], Callable[[], None] | None] | None  # a weak reference

    def __init__(self) -> None:
        raise TypeError("an Algorithm comes from plan.algorithms() or plan.algorithm")

    @classmethod
    def _make(cls, problem: Problem, opaque: bytes, checked: Checked | None = None) -> Algorithm:
        self = cls.__new__(cls)
        self._problem, self._opaque, self._checked = problem, opaque, checked
        self._lock, self._on_change = threading.RLock(), None
        return self

    @property
    def caps(self) -> Capabilities:
        """Every capability attribute, under its lower-case name."""
        return Capabilities(self._opaque)

    @property
    def config(self) -> Config:
        """Every configuration attribute, under its lower-case name. All but ``id`` can be set."""
        return Config(self)

    @property
    def workspace(self) -> int:
        """The bytes of workspace that it needs as configured; a ValueError if the library rejects that."""
        return self._check().workspace

    @property
    def waves(self) -> float:
        """How many times its blocks fill the GPU, by the library's estimate."""
        return self._check().waves

    def __copy__(self) -> Algorithm:
        return self._make(self._problem, self._opaque, self._checked)

    def __eq__(self, other: object) -> bool:
        # The bytes of one and the same candidate can differ from one search to the next.
        return repr(self.config) == repr(other.config) if isinstance(other, Algorithm) else NotImplemented

    def __repr__(self) -> str:
        try:
            verdict = f"workspace={self.workspace}, waves={self.waves:.2f}"
        except ValueError:
            verdict = "rejected"
        return f"<Algorithm {self.config}, {verdict}>"

    def _change(self, opaque: bytes) -> None:
        self._opaque = opaque
        if self._on_change is not None and (notify := self._on_change()) is not None:
            notify()

    def _check(self) -> Checked:
        opaque, checked = self._opaque, self._checked
        if checked is not None and checked.opaque == opaque:
            return checked
        try:
            checked = Checked(opaque, *self._problem.gemm.check(opaque))
        except ValueError as error:
            raise ValueError(f"Matmul: cuBLASLt rejects {self.config} for this product: {error}") from None
        self._check_alignment()
        self._checked = checked
        return checked

    def _check_alignment(self) -> None:
        """The library's check sees no addresses."""
        for letter, (name, alignment) in zip("abd", self._problem.alignments.items(), strict=True):
            needed = getattr(self.caps, f"min_alignment_{letter}_bytes")
            if needed > alignment:
                raise ValueError(
                    f"Matmul: {name}: the algorithm needs an alignment of {needed} bytes, "
                    f"and the plan is for {alignment}"
                )

    def _runnable(self) -> Checked:
        checked, limit = self._check(), self._problem.request.max_workspace
        if checked.workspace > limit:
            raise ValueError(
                f"Matmul: the algorithm needs {checked.workspace} bytes of workspace, "
                f"and max_workspace is {limit}"
            )
        return checked


def suggest(problem: Problem, count: int) -> list[Algorithm]:
    """The heuristic's candidates, best first."""

    def wrap(found: list[tuple[bytes, int, float]]) -> list[Algorithm]:
        return [Algorithm._make(problem, it[0], Checked(*it)) for it in found]

    usual = wrap(problem.suggest(count))
    if not _is_dwarfed_by_its_launch(problem.request):
        return usual
    lean = [it for it in wrap(problem.suggest(1, _BELOW_TMA_ALIGNMENT)) if not it.workspace]
    return (lean + [it for it in usual if it not in lean])[:count]


def _is_dwarfed_by_its_launch(request: Request) -> bool:
    """The heuristic ranks by the GPU's time alone, and from Hopper on it favours kernels that use TMA.

    Their descriptors cost the host more than a small product costs the GPU.
    """
    a, _, out = request.operands.values()
    depth = a.shape[-1]
    return (
        request.device.compute_capability >= (9, 0)
        and a.dtype.itemsize == 2
        and request.bias is None
        and request.epilogue is None
        and depth <= _SMALL_SIDE
        and depth * math.prod(out.shape) <= _SMALL_SIDE**3
    )
