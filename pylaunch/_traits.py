"""What a Dispatcher tells a compiler about one argument."""

from __future__ import annotations

from typing import Any, NamedTuple


class ArgumentTraits(NamedTuple):
    """All that holds for an argument in every call that will get this specialisation."""

    type: str | None
    """As a signature spells it, such as ``"*float32"`` or ``"int32"``. None for a constant, which the kernel
    does not receive."""
    value: Any = None
    """The constant."""
    divisible: bool = False
    """Whether the integer, or the array's address, is a multiple of 16."""


ArgumentTraits.__module__ = "pylaunch"
