"""The simulated GPU: its speed, what its checks cost in time and memory, and two other simulators beside it.

Each part runs in a process of its own, since a process keeps its cores and its peak memory.
"""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import pylaunch as pl
from benchmarks import harness, host

ALL = dict.fromkeys(["bounds", "races", "uninitialized", "barriers", "division"], True)
NONE = dict.fromkeys(ALL, False)
SETTINGS = {"none": NONE, "bounds": NONE | {"bounds": True}, "all": ALL}
ROUNDS = 5

SOURCE = r"""
#include <cub/block/block_radix_sort.cuh>

extern "C" __global__ void sort(unsigned *sorted, const unsigned *keys) {
  using Sort = cub::BlockRadixSort<unsigned, 128, 4>;
  __shared__ Sort::TempStorage storage;
  unsigned own[4], first = (blockIdx.x * 128 + threadIdx.x) * 4;
  for (int i = 0; i < 4; i++) own[i] = keys[first + i];
  Sort(storage).Sort(own);
  for (int i = 0; i < 4; i++) sorted[first + i] = own[i];
}

extern "C" __global__ void sum(float *total, const float *x) {
  __shared__ float sums[8];
  float own = x[blockIdx.x * 256 + threadIdx.x];
  for (int step = 16; step; step /= 2) own += __shfl_down_sync(~0u, own, step);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = own;
  __syncthreads();
  if (threadIdx.x < 8) atomicAdd(total, sums[threadIdx.x]);
}"""

PATTERNS = r"""
extern "C" __global__ void stencil(T *y, const T *x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i > 0 && i < n - 1) y[i] += x[i - 1] + x[i] + x[i + 1];
}

extern "C" __global__ void gather(T *y, const T *x, int n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, hash = i * 2654435761u;
  y[i] = x[(hash ^ hash >> 15) * 2246822519u / 256 % n];
}

extern "C" __global__ void rows(T *y, const T *x) {
  int first = (blockIdx.x * blockDim.x + threadIdx.x) * 2048;
  for (int i = first; i < first + 2048; i++) y[i] = x[i] + 1;
}

extern "C" __global__ void transpose(T *y, const T *x, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i % 2048 * (n / 2048) + i / 2048] = x[i];
}"""


def matmul(a, b, c, N: tl.constexpr):
    """For Triton, which is only imported where it is needed."""
    tile = tl.arange(0, 64)
    rows, columns = (tl.program_id(0) * 64 + tile)[:, None], (tl.program_id(1) * 64 + tile)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, N, 64):
        total = tl.dot(
            tl.load(a + rows * N + k + tile[None, :]), tl.load(b + (k + tile)[:, None] * N + columns), total
        )
    tl.store(c + rows * N + columns, total)


def softmax(x, y):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    row = tl.load(x + at)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, weights / tl.sum(weights, 0))


def triton_work() -> dict[str, Callable[[], object]]:
    global tl  # noqa: PLW0603 (Triton looks it up among a kernel's globals)
    import torch
    import triton
    import triton.language as tl

    a, c, x, y = torch.randn(512, 512).half(), torch.empty(512, 512), *torch.randn(2, 512, 1024)
    product, rows = triton.jit(matmul), triton.jit(softmax)
    work = {
        "Triton matmul, 512 cubed": lambda: product[8, 8](a, a, c, 512),
        "Triton softmax, 512 x 1,024": lambda: rows[(512,)](x, y),
    }
    for each in work.values():
        each()
    torch.testing.assert_close(c, a.float() @ a.float(), atol=1e-2, rtol=1e-2)
    torch.testing.assert_close(y, x.softmax(1))
    return work


def cuda_work() -> dict[str, Callable[[], object]]:
    module = pl.compile(host.elementwise_source("saxpy") + host.MATMUL + SOURCE)
    saxpy, tiled, sort, total = map(module.kernel, ["saxpy", "matmul", "sort", "sum"])
    n, rng = 1 << 20, np.random.default_rng(0)
    x, y = pl.to_device(rng.random(n, "float32")), pl.zeros(n)
    keys, out = pl.to_device(rng.integers(0, 1 << 32, 1 << 14, "uint32")), pl.empty(1 << 14, "uint32")
    gather = pl.compile(PATTERNS, defines={"T": "float"}).kernel("gather")
    rows = pl.compile(PATTERNS, defines={"T": "unsigned char"}).kernel("rows")
    images = pl.zeros((2, 2048, 2048), "uint8")
    return {
        "axpy, a million floats": lambda: saxpy(0.5, x, y, n, grid=n // 256, block=256),
        "Tiled matmul, 128 cubed": lambda: tiled(x, x, y, 128, grid=(8, 8), block=(16, 16)),
        "Sum by shuffles and atomics": lambda: total(y, x, grid=n // 1024, block=256),
        "CUB block radix sort": lambda: sort(out, keys, grid=32, block=128),
        "Random gather, a million floats": lambda: gather(y, x, n, grid=n // 256, block=256),
        "A row of 2,048 bytes for each thread": lambda: rows(images[0], images[1], grid=16, block=128),
    }


def time_kernels() -> dict[str, tuple[int, dict[str, harness.Timing]]]:
    """The instructions of each kernel, and its time under each of the settings."""
    results = {}
    with pl.Device("sim") as device:
        work = cuda_work()
        with harness.attempt("Triton"):
            pl.triton.install()
            work |= triton_work()
        for name, launch in work.items():
            device.synchronize()
            before = pl._core.sim_instructions()
            launch()
            device.synchronize()
            count = pl._core.sim_instructions() - before
            cases = {
                label: harness.loop("with checks(**on): launch()", checks=pl.sim.checks, on=on, launch=launch)
                for label, on in SETTINGS.items()
            }
            results[name] = count, harness.measure(cases, calls=1, rounds=ROUNDS, finish=device.synchronize)
    return results


def seconds(work: Callable[[], object]) -> harness.Timing:
    start = time.perf_counter_ns()
    work()
    return harness.Timing([time.perf_counter_ns() - start])


def time_interpreter() -> dict[str, harness.Timing]:
    os.environ["TRITON_INTERPRET"] = "1"
    return {name: seconds(launch) for name, launch in triton_work().items()}


def time_numba() -> dict[str, harness.Timing]:
    a, c, shape = np.ones((32, 32), "float32"), np.zeros((32, 32), "float32"), ((2, 2), (16, 16))
    theirs = seconds(lambda: host.simulated_matmul()[shape](a, a, c, 32))
    with pl.Device("sim") as device:
        launch = pl.compile(host.MATMUL).kernel("matmul").configure(grid=shape[0], block=shape[1])
        case = harness.loop("f(a, a, c, 32)", f=launch, a=a, c=c)
        return {"Numba": theirs, **harness.measure({"sim": case}, calls=1, finish=device.synchronize)}


def peak_bytes() -> int:
    """Not from getrusage, whose peak starts at the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def memory_of_checks(name: str, dtype: str, spelling: str) -> float:
    """Bytes for each 4 of the kernel's two arrays."""
    n = (1 << 24) // np.dtype(dtype).itemsize
    with pl.Device("sim") as device:
        kernel = pl.compile(PATTERNS, defines={"T": spelling}).kernel(name)
        x, y = pl.zeros(n, dtype), pl.zeros(n, dtype)
        device.synchronize()
        before = peak_bytes()
        kernel(y, x, n, grid=n // 256, block=256)
        device.synchronize()
    return (peak_bytes() - before) / (x.nbytes + y.nbytes) * 4


def memory_of_grid() -> int:
    with pl.Device("sim") as device:
        saxpy, x, peaks = pl.compile(host.elementwise_source("saxpy")).kernel("saxpy"), pl.zeros(1), []
        for blocks in (10_000, 1_000_000):
            saxpy(0, x, x, 0, grid=blocks, block=32)
            device.synchronize()
            peaks.append(peak_bytes())
    return peaks[1] - peaks[0]


def apart(function: Callable[..., Any], *args: object, cores: int | None = None) -> Any:
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, allowed[-(cores or len(allowed)) :])
    try:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *args).result()
    finally:
        os.sched_setaffinity(0, allowed)


def speed() -> None:
    alone, spread = apart(time_kernels, cores=1), apart(time_kernels)
    rates = {
        name: harness.Samples([count / ns * 1e3 for ns in times["bounds"].values])
        for name, (count, times) in alone.items()
    }
    harness.table(
        "On one core",
        ["Kernel", "Bounds alone", "Million thread-instructions a second", "All checks", "Against none"],
        [[name, t["bounds"], rates[name], t["all"], t["all"] / t["none"]] for name, (_, t) in alone.items()],
    )
    harness.table(
        "On all cores",
        ["Kernel", "Bounds alone", "All checks", "Against none"],
        [[name, t["bounds"], t["all"], t["all"] / t["none"]] for name, (_, t) in spread.items()],
    )


def peers() -> None:
    with harness.attempt("Triton's interpreter"):
        harness.table(
            "Triton's interpreter, on one core", ["Kernel", "Time"], apart(time_interpreter, cores=1).items()
        )
    with harness.attempt("Numba"):
        times = apart(time_numba, cores=1)
        harness.table(
            "Tiled matmul, 32 cubed, on one core",
            ["Numba's simulator", "sim, all checks"],
            [[*times.values()]],
        )


def memory() -> None:
    kinds = {"float32": "float", "int16": "short", "uint8": "unsigned char"}
    rows = [
        [name, *(f"{apart(memory_of_checks, name, *kind):.1f}" for kind in kinds.items())]
        for name in ("stencil", "transpose", "gather")
    ]
    harness.table("Memory of all checks, in bytes for each 4 of the arrays", ["Kernel", *kinds], rows)
    harness.note(
        f"A million blocks raise the peak memory by {apart(memory_of_grid) // 1024} KiB over 10,000."
    )


def main() -> None:
    speed()
    peers()
    memory()
