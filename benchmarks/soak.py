"""Mixed launches, allocations and descriptors on many threads, with checked results and flat memory.

`python -m benchmarks.soak` does 20 million of them on the current device; among the other benchmarks it
does a short run. It fails on a wrong result or on memory that keeps growing.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import mmap
import random
import sys
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import pylaunch as pl
from benchmarks import harness

MIB = 1 << 20
PHASES = 10
ROWS, WIDTH = 4096, 4
CHAIN = 32  # launches in a step

SOURCE = r"""
extern "C" __global__ void mix(unsigned *state, unsigned value) { *state = *state * 31u + value; }
extern "C" __global__ void mix_ends(unsigned *state, const unsigned *values, int last) {
    *state = *state * 31u + values[0] + values[last];
}
#if defined(__PYLAUNCH_HOST__) || __CUDA_ARCH__ >= 900
#include <pylaunch/tma.cuh>
using pylaunch::TensorMap;

__device__ void mix_tile(unsigned *state, const TensorMap &map) {
    __shared__ __align__(128) unsigned tile[4];
    __shared__ pylaunch::Barrier loaded;
    loaded.init();
    loaded.arrive(sizeof tile);
    pylaunch::tma_load(tile, map, loaded, 0, 0);
    loaded.wait(0);
    *state = *state * 31u + tile[0];
}
extern "C" __global__ void by_value(unsigned *state, const __grid_constant__ TensorMap map) {
    mix_tile(state, map);
}
extern "C" __global__ void by_pointer(unsigned *state, const TensorMap *map) {
    mix_tile(state, pylaunch::acquire_tensor_map(map));
}
#endif
"""


class Worker:
    """One thread's work. Each launch folds a value into a hash, on the device and in Python alike."""

    def __init__(self, seed: int, module: pl.Module, table: pl.DeviceBuffer, parcels: deque) -> None:
        self.random = random.Random(seed)
        self.launches = {name: module.kernel(name).configure(grid=1, block=1) for name in module.kernel_names}
        self.table = table
        self.parcels = parcels  # filled buffers, which any thread may take
        self.stream = pl.Stream(table.device)
        self.state, self.expected = pl.zeros(1, "uint32", stream=self.stream), 0
        self.done: Counter[str] = Counter()

    def launch(self, name: str, value: int, *arguments: object) -> None:
        self.launches[name](self.state, *arguments)
        self.expected = (self.expected * 31 + value) % 2**32
        self.done["launches"] += 1

    def step(self) -> None:
        for _ in range(CHAIN):
            value = self.random.getrandbits(32)
            self.launch("mix", value, value)

        size = self.random.randrange(1, 1 << self.random.randrange(1, 16))
        parcel = pl.empty(size, "uint32")
        self.stream.fill(parcel, value)
        self.parcels.append((parcel, value, self.stream.record()))
        parcel, value, filled = self.parcels.popleft()
        self.stream.wait(filled)
        self.launch("mix_ends", 2 * value, parcel, parcel.shape[0] - 1)
        for _ in range(3):
            self.launch("mix_ends", 0, pl.zeros(size, "uint32"), size - 1)
        self.done["allocations"] += 4

        for name in self.launches.keys() & {"by_value", "by_pointer"}:
            row = self.random.randrange(ROWS)
            rows = self.table[row : self.random.randrange(row, ROWS) + 1]
            self.launch(name, row * WIDTH, pl.TensorMap(rows, (1, WIDTH)))
            self.done["descriptors"] += 1

    def check(self) -> None:
        if (found := self.state.numpy()[0]) != self.expected:
            raise AssertionError(f"after {dict(self.done)} the hash is {found}, not {self.expected}")

    def run_to(self, count: int) -> None:
        while self.done.total() < count:
            with (
                self.stream,
                self.stream.batch() if self.random.random() < 0.75 else contextlib.nullcontext(),
            ):
                for _ in range(self.random.randrange(1, 20)):
                    self.step()
            self.check()
            if self.random.random() < 0.02:
                self.stream = pl.Stream(self.table.device)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def device_bytes(device: pl.Device) -> int:
    """All that is in use on a GPU, by the driver's count; on the host, what the pool has reserved."""
    if device.kind == "host":
        return device.pool.reserved_bytes
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if (
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device.index)
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    ):
        raise RuntimeError("the driver does not tell its free memory")
    return total.value - free.value


def main(count: int = 200_000, threads: int = 8, which: str | None = None) -> None:
    device = pl.Device(which)
    module = pl.compile(SOURCE, device=device)
    table = pl.to_device(np.arange(ROWS * WIDTH, dtype="uint32").reshape(ROWS, WIDTH), device=device)
    zero = pl.zeros(1, "uint32", device=device)
    parcels = deque([(zero, 0, device.default_stream.record())] * 64)
    workers = [Worker(seed, module, table, parcels) for seed in range(threads)]

    rows, memory, start = [], [], time.perf_counter()
    for phase in range(1, PHASES + 1):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(Worker.run_to, workers, [count * phase // (PHASES * threads) + 1] * threads))
        device.synchronize()
        done = sum((worker.done for worker in workers), Counter())
        memory.append((resident_bytes(), device_bytes(device)))
        counts = (f"{done[kind]:,}" for kind in ("launches", "allocations", "descriptors"))
        rows.append([f"{time.perf_counter() - start:.1f}", *counts, *(f"{n / MIB:.1f}" for n in memory[-1])])
        print(f"{phase} of {PHASES}:", *rows[-1], file=sys.stderr)
    columns = ["Seconds", "Launches", "Allocations", "Descriptors", "Host MiB", "Device MiB"]
    harness.table(f"Soak on {threads} threads, every result right", columns, rows)

    # Caches fill in the first half. In the second, the full run shows a leak of 4 bytes an operation.
    for name, sizes in zip(("host", "device"), zip(*memory, strict=True), strict=True):
        if (growth := sizes[-1] - max(sizes[: PHASES // 2])) > 36 * MIB:
            raise AssertionError(f"{name} memory grew by {growth / MIB:.0f} MiB in the second half")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=20_000_000, help="launches, allocations and descriptors")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--device", help="by default the current one")
    options = parser.parse_args()
    main(options.count, options.threads, options.device)
