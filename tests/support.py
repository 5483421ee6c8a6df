"""Helpers that several test files share: `from support import ...`."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def run_python(*arguments, env=None, check=True, timeout=120, cwd=None):
    """Runs a fresh interpreter, and gives its CompletedProcess with text output.

    `env` is added to this process's environment, and a value of None removes a variable.
    """
    environment = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    if check:
        assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_script(source, *arguments, **options):
    """`run_python` for source text, which may be indented."""
    return run_python("-c", textwrap.dedent(source), *arguments, **options)


def require_cublaslt():
    """Skips the test where the real library is not installed."""
    from pylaunch import Error
    from pylaunch.blaslt import _library

    try:
        _library.path()
    except Error as error:
        pytest.skip(str(error))
