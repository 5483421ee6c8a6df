"""What the tests of this folder launch, and how they let pylaunch come to rest."""

import gc

import pylaunch as pl

PTX = """
.version 8.0
.target sm_90
.address_size 64
.visible .global .align 4 .b8 table[16];
.visible .entry touch(.param .u64 data, .param .u32 n) { ret; }
.visible .entry other(.param .u64 data, .param .u32 n) { ret; }
"""


def load(name="touch", device=None):
    """A Launch that takes an array and an integer. Nothing else refers to its module."""
    return pl.Module(PTX, device=device).kernel(name, "*void, i32").configure(grid=1, block=32)


def settle(device=None):
    """Has pylaunch notice that work is done, and give back all that it does not need."""
    device = pl.Device(device)
    gc.collect()
    device.synchronize()
    device.pool.trim()
    device.synchronize()


class ForeignArray:
    """Another library's array, over memory of ours."""

    def __init__(self, buffer, stream=None):
        self.buffer = buffer
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": buffer.shape,
            "typestr": buffer.dtype.str,
            "data": (buffer.ptr, False),
            "stream": stream,
        }


class ForeignStream:
    """Another library's stream."""

    def __init__(self, fake):
        self.handle = fake.create_stream()

    def __cuda_stream__(self):
        return 0, self.handle
