"""Kernels whose results betray the order in which they ran, and a gate that holds a stream back."""

import contextlib
import functools
import gc
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

import pylaunch as pl
import support

SOURCE = r"""
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

extern "C" __global__ void mix(unsigned *x, unsigned value, int n) { EACH(i, n) x[i] = x[i] * 31 + value; }

extern "C" __global__ void combine(unsigned *x, const unsigned *y, int n) {
    EACH(i, n) x[i] = x[i] * 33 + y[i];
}

extern "C" __global__ void stamp_shape(unsigned *x) {
    if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *x = *x * 37 + gridDim.x + 10 * gridDim.y + blockDim.x;
}

// Reverses one block's worth of x, by way of the end of `words` words of dynamic shared memory.
extern "C" __global__ void reverse(unsigned *x, int words) {
    extern __shared__ unsigned tile[];
    tile[words - 1 - threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[words - blockDim.x + threadIdx.x];
}

// Spins until flags[0] is set. It gives up after `ticks`, and says so in flags[1].
extern "C" __global__ void spin(volatile int *flags, long long ticks) {
    long long start = clock64();
    while (!flags[0] && !flags[1]) {
        if (clock64() - start > ticks) flags[1] = 1;
        __nanosleep(1000);
    }
}
"""

N = 64

# No shrinking: what went wrong between streams seldom goes wrong the same way twice.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@functools.cache
def kernels_on(device):
    module = pl.compile(SOURCE, device=device)
    found = SimpleNamespace(
        module=module,
        mix=module.kernel("mix").configure(grid=2, block=32),
        combine=module.kernel("combine").configure(grid=2, block=32),
        stamp_shape=module.kernel("stamp_shape"),
        reverse=module.kernel("reverse").configure(grid=1, block=N),
        spin=module.kernel("spin").configure(grid=1, block=1),
    )
    # A GPU may load code at its first use, and wait for running kernels to do so: a gate would never open.
    with device:
        x = pl.zeros(N, "uint32")
        found.mix(x, 0, N)
        found.combine(x, x, N)
        pl.current_stream().fill(x[::2], 1)
        device.synchronize()
    return found


def mix(x, value, **options):
    """x = 31 x + value, for any array of uint32 on the current device."""
    kernels_on(pl.Device()).mix(x, value, x.shape[0], **options)


def combine(x, y, **options):
    """x = 33 x + y"""
    kernels_on(pl.Device()).combine(x, y, x.shape[0], **options)


def mixed(*values, start=0):
    """What `mix` makes of an element."""
    return functools.reduce(lambda x, value: (x * 31 + value) % 2**32, values, start)


def filled(value, count=N, **options):
    return pl.to_device(np.full(count, value, "uint32"), **options)


def only_value(array):
    """The value that all elements of a buffer or a NumPy array have."""
    values = np.unique(array.numpy() if isinstance(array, pl.DeviceBuffer) else array).tolist()
    assert len(values) == 1, values
    return values[0]


def settle():
    """Finishes all work, after which pylaunch has no reason to keep anything that was dropped."""
    gc.collect()
    pl.Device().synchronize()


class Gate:
    def __init__(self):
        self.flags = pl.pinned_empty(2, "int32")
        self.flags[:] = 0

    @property
    def is_open(self):
        return bool(self.flags[0])

    def open(self):
        self.flags[0] = 1

    def open_soon(self):
        """From another Python thread, so a wait that ends too early or keeps the GIL is found out."""
        threading.Timer(0.03, self.open).start()


@contextlib.contextmanager
def gated(stream):
    """Later work on the stream cannot start until the gate opens, at the end of the block at the latest.

    Nothing is synchronised there. The test fails if something inside waited for the closed gate.
    """
    with stream.device:
        spin, gate = kernels_on(stream.device).spin, Gate()
        # A GPU may be shared, so its kernel ends within seconds. The host's clock counts nanoseconds.
        spin(gate.flags, 120 * 10**9 if stream.device.kind == "host" else 10**10, stream=stream)
    instantiating_ns = stream.device._instantiating_ns
    try:
        yield gate
    finally:
        gate.open()
        if gate.flags[1] and support.under_compute_sanitizer:
            pytest.skip("the gate gave up, and compute-sanitizer has waits of its own")
        if gate.flags[1] and stream.device._instantiating_ns - instantiating_ns > 10**9:
            pytest.skip("the gate gave up, since the driver waited for it as it instantiated a graph")
    assert not gate.flags[1], "something waited for a stream that was held back"


def tensor_of(torch, value):
    return torch.full((N,), value, dtype=torch.int32).view(torch.uint32)


def tensor_value(tensor):
    return only_value(tensor.cpu().numpy())
