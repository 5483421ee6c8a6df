"""The split-K example: the host time of an Operation that has planned, and what autotune gains."""

import functools
import runpy

import numpy as np

import pylaunch as pl
from benchmarks import harness
from tools import toolchain

M, N, K = 128, 128, 32768


def main():
    example = runpy.run_path(str(toolchain.ROOT / "examples" / "split_k.py"))
    split_k = example["SplitKMatmul"]
    with harness.require_gpu() as device:
        args = (
            pl.to_device(np.ones((M, K), "float32")),
            pl.to_device(np.ones((K, N), "float32")),
            pl.zeros((M, N)),
        )
        space = example["GPU_SPACE"]
        tuning = pl.autotune(
            split_k, space, args, check=lambda a, b, out: (out.numpy() == K).all(), cache=False
        )
        default = split_k()
        cases = {
            "default": harness.loop("f(*args)", f=default, args=args),
            "tuned": harness.loop("f(*args)", f=tuning.winner, args=args),
        }
        host = harness.measure(cases, calls=20, rounds=11, before=device.synchronize)
        gpu = {
            name: harness.Timing([ms * 1e6 for ms in pl.benchmark(functools.partial(case, 1)).samples_ms])
            for name, case in cases.items()
        }
    harness.table(
        f"A {M} x {N} x {K} float32 product by two Operations",
        ["", "GPU time", "Gain", "Host time, once planned"],
        [
            ["default", gpu["default"], None, host["default"]],
            [f"tuned: {tuning.best.config}", gpu["tuned"], gpu["default"] / gpu["tuned"], host["tuned"]],
        ],
    )
