"""What reaches the driver when a kernel is launched."""

import struct
import tracemalloc

import numpy as np
import pytest

import pylaunch as pl
from fake import kernels
from fake.driver import LEGACY_STREAM
from fake.heap import Heap

SOURCE = """
struct alignas(64) Wide { int values[16]; };
struct Huge { char bytes[8000]; };
extern "C" __global__ void mixed(bool, double, signed char, float *, unsigned short, float, long long) {}
extern "C" __global__ void wide(int *p, Wide w, int n) {}
extern "C" __global__ void huge(Huge h, int n) {}
extern "C" __global__ void none() {}
extern "C" __global__ void __launch_bounds__(128) bounded() {}
"""


@pytest.fixture
def module():
    return pl.compile(SOURCE)


def test_scalars_and_pointers_arrive_at_their_offsets_with_zeros_between(fake, module):
    buffer = pl.empty(8)
    module.kernel("mixed")(True, 0.1, -3, buffer[2:], 65535, 1.5, -(2**40), grid=1, block=1)
    assert fake.launches[-1].params == struct.pack(
        "?dbPHfq", True, 0.1, -3, buffer.ptr + 8, 65535, 1.5, -(2**40)
    )


def test_an_aligned_struct_goes_where_the_code_says_and_not_where_c_would_put_it(fake, module):
    values = np.arange(16, dtype="int32").tobytes()
    module.kernel("wide")(None, values, 9, grid=1, block=1)
    assert fake.launches[-1].params == bytes(48) + values + struct.pack("i", 9)


def test_parameters_beyond_4_kib_arrive(fake, module):
    values = np.random.default_rng(0).bytes(8000)
    module.kernel("huge")(values, 9, grid=1, block=1)
    assert fake.launches[-1].params == values + struct.pack("i", 9)


def test_enqueue_drops_trailing_padding(fake):
    kernel = pl.Module(kernels.PTX).kernel("touch")
    pl.current_stream().enqueue(kernel, 1, 32, struct.pack("Qi4x", 256, 7))
    assert fake.launches[-1].params == struct.pack("Qi", 256, 7)


@pytest.mark.parametrize(
    "options",
    [
        {"grid": (4, 3, 2), "block": (8, 4, 2)},
        {"shared": 200_000},
        {"grid": (4, 2, 1), "cluster": (2, 2, 1)},
        {"grid": (16, 1, 1), "cluster": (16, 1, 1)},
        {"cooperative": True},
        {"pdl": True},
    ],
    ids=str,
)
def test_the_configuration_arrives_and_is_opted_into(fake, module, options):
    plain = {
        "grid": (1, 1, 1),
        "block": (1, 1, 1),
        "shared": 0,
        "cluster": None,
        "cooperative": False,
        "pdl": False,
    }
    module.kernel("none")(**plain | options)
    (launch,) = fake.launches
    assert {name: getattr(launch, name) for name in plain} == plain | options


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"block": 129}, "128"),
        ({"grid": (1, 65536)}, "65535"),
        ({"shared": 300_000}, "232448"),
        ({"grid": 3, "cluster": 2}, "2"),
        ({"grid": 32, "cluster": 32}, "16"),
        ({"grid": 100_000, "cooperative": True}, "4224"),
    ],
    ids=str,
)
def test_a_bad_configuration_names_the_limit_and_never_reaches_the_driver(fake, module, options, limit):
    with pytest.raises(ValueError, match=limit):
        module.kernel("bounded")(**{"grid": 1, "block": 32} | options)
    assert fake.launches == []


def test_a_bad_argument_or_an_empty_grid_queues_nothing(fake):
    launch = kernels.load()
    with pytest.raises(OverflowError):
        launch(None, 2**31)
    with pytest.raises(ValueError):
        launch(np.zeros(4), 0)
    launch(None, 0, grid=(1, 0))
    assert fake.launches == []


def test_work_goes_to_the_named_then_the_current_then_the_legacy_stream(fake):
    launch, outer, named = kernels.load(), pl.Stream(), pl.Stream()
    with outer:
        launch(None, 0, stream=named)
        launch(None, 0)
    launch(None, 0)
    assert [seen.stream for seen in fake.launches] == [named.handle, outer.handle, LEGACY_STREAM]


def test_a_warm_launch_asks_the_driver_for_the_context_and_launches(fake):
    launch, buffer = kernels.load(), pl.empty(8)
    launch(buffer, 0)
    fake.clear()
    launch(buffer, 1)
    assert fake.calls == ["cuCtxGetCurrent", "cuLaunchKernelEx"]


def test_a_warm_launch_allocates_nothing(fake):
    launch, buffer, heap = kernels.load(), pl.empty(8), Heap()
    launch(buffer, 0)
    before = heap.attempts
    tracemalloc.start()
    launch(buffer, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (heap.attempts - before, peak) == (0, 0)
    assert len(fake.launches) == 2


def test_a_warm_allocation_does_not_call_the_driver(fake):
    pl.DeviceBuffer(1000)
    fake.clear()
    pl.DeviceBuffer(1000)
    assert fake.calls == []
