"""The command line: ``python -m pylaunch``."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from pylaunch import _demo, _info
from pylaunch._errors import Error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m pylaunch")
    commands = parser.add_subparsers(required=True, metavar="command")

    info = commands.add_parser("info", help="say what was found and where, and what to install")
    info.set_defaults(run=lambda options: _info.show())

    demo = commands.add_parser("demo", help="compile some kernels, launch them and check their answers")
    demo.add_argument("--device", help='"host" or "cuda:0"; by default the current device')
    demo.set_defaults(run=lambda options: _demo.run(options.device))
    return parser


def _main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (Error, ValueError) as error:
        print(f"pylaunch: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
