"""One of cuBLASLt's ways to compute a plan's product."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

from pylaunch.blaslt._attributes import Capabilities, Config
from pylaunch.blaslt._problem import Problem, roles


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
        return self._opaque == other._opaque if isinstance(other, Algorithm) else NotImplemented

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
        for name, letter, matrix in zip(
            roles(self._problem.swapped), "abd", self._problem.matrices, strict=True
        ):
            needed = getattr(self.caps, f"min_alignment_{letter}_bytes")
            if needed > matrix.alignment:
                raise ValueError(
                    f"Matmul: {name}: the algorithm needs an alignment of {needed} bytes, "
                    f"and the plan is for {matrix.alignment}"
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
    found = map(Checked._make, problem.gemm.suggest(count, problem.request.max_workspace))
    return [Algorithm._make(problem, checked.opaque, checked) for checked in found]
