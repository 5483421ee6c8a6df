"""Builds policy.c with the two files that it tests, which so are seen to need nothing else."""

import subprocess
from pathlib import Path

import pytest

from support import PATIENCE, ROOT


@pytest.mark.once
def test_the_policy_orders_every_pair_that_conflicts(tmp_path):
    sources = (
        Path(__file__).with_name("policy.c"),
        *(ROOT / "csrc/runtime/schedule" / it for it in ("policy.c", "memo.c")),
    )
    subprocess.run(
        ["cc", "-std=c11", "-O1", f"-I{ROOT / 'csrc'}", *sources, "-o", tmp_path / "policy"], check=True
    )
    done = subprocess.run(
        [tmp_path / "policy"], capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 0, done.stderr
