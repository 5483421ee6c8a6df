"""Derives pylaunch/blaslt/_tables.py from the names of cuBLASLt's enums.

python -m tools.blaslt_tables /usr/local/cuda/include/cublasLt.h
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

TARGET = Path(__file__).resolve().parent.parent / "pylaunch" / "blaslt" / "_tables.py"

Value = str | tuple[int | str, ...]


def enumerators(header: str, prefix: str) -> dict[int, str]:
    """What follows ``prefix`` in each enumerator that is given a number, by that number."""
    found = re.findall(rf"^\s*CUBLASLT_{prefix}_(\w+) = (\d+),", header, re.MULTILINE)
    return {int(number): name for name, number in found}


def shape(name: str) -> Value:
    """``128x64`` is ``(128, 64)``, ``64xAUTO`` is ``(64, "AUTO")``, and ``MMA16816`` is ``(16, 8, 16)``."""
    if mma := re.fullmatch(r"MMA(8|16)(8)(\d+)", name):
        return tuple(map(int, mma.groups()))
    if "x" not in name:
        return name
    return tuple(int(part) if part.isdigit() else part for part in name.split("x"))


def tables(header: str) -> dict[str, dict[int, Value]]:
    attributes = {"CAPABILITIES": "ALGO_CAP", "SETTINGS": "ALGO_CONFIG"}
    shapes = {
        "TILES": "MATMUL_TILE",
        "STAGES": "MATMUL_STAGES",
        "CLUSTER_SHAPES": "CLUSTER_SHAPE",
        "INNER_SHAPES": "MATMUL_INNER_SHAPE",
    }
    return {
        table: {number: convert(name) for number, name in enumerators(header, prefix).items()}
        for prefixes, convert in ((attributes, str.lower), (shapes, shape))
        for table, prefix in prefixes.items()
    }


def render(header: str) -> str:
    lines = [
        '"""The enums of cublasLt.h, by number. Written by tools/blaslt_tables.py: do not edit."""',
        "",
        "Shape = str | tuple[int | str, ...]",
        "",
        "# fmt: off",
    ]
    for name, table in tables(header).items():
        lines += [
            f"{name}: dict[int, {'str' if name in ('CAPABILITIES', 'SETTINGS') else 'Shape'}] = {{",
            "   ",
        ]
        for number, value in table.items():
            entry = f" {number}: {value!r},".replace("'", '"')
            if len(lines[-1] + entry) > 110:
                lines.append("   ")
            lines[-1] += entry
        lines.append("}")
    return "\n".join([*lines, "# fmt: on", ""])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("header", type=Path, help="the path of cublasLt.h")
    TARGET.write_text(render(parser.parse_args().header.read_text()))
