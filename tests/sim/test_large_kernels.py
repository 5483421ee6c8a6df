"""What the checks remember of kernels that touch much memory, and what that costs."""

import numpy as np
import pytest
from sim import small
from sim.small import launch, place

import pylaunch as pl
from support import run_script
from support.ordering import gated

BLOCKS, THREADS = 1 << 12, 128
LAYOUTS = pytest.mark.parametrize(("each", "scatter"), [(1, 1), (3, 1), (4, 1), (1, 5), (1, 9973)])


def byte_of(block, thread, each, scatter):
    """The last that the thread writes."""
    return ((block * THREADS + thread) * scatter % (BLOCKS * THREADS) + 1) * each - 1


@LAYOUTS
@pytest.mark.parametrize(("block", "thread"), [(0, 0), (7, 127), (1001, 38)])
def test_a_race_with_an_early_block_names_its_thread(sim, each, scatter, block, thread):
    y, seen = pl.empty(BLOCKS * THREADS * each, "uint8"), pl.empty(1, "int32")
    launch("sweep", BLOCKS, THREADS)(y, seen, each, scatter, byte_of(block, thread, each, scatter))
    with pytest.raises(pl.CudaError, match="data race in global memory") as caught:
        sim.synchronize()
    caught.match(rf"{place('sweep')}.* block \({block}, 0, 0\), thread \({thread}, 0, 0\)")
    caught.match(rf"{place('look back')}.* block \(4095, 0, 0\), thread \(127, 0, 0\)")


@LAYOUTS
def test_a_thread_may_read_its_own_byte(sim, each, scatter):
    y, seen = pl.empty(BLOCKS * THREADS * each, "uint8"), pl.empty(1, "int32")
    launch("sweep", BLOCKS, THREADS)(y, seen, each, scatter, byte_of(BLOCKS - 1, THREADS - 1, each, scatter))
    assert seen.item() == 1


@LAYOUTS
def test_a_race_between_streams_names_an_early_thread(sim, each, scatter):
    y, seen = pl.empty(BLOCKS * THREADS * each, "uint8"), pl.empty(1, "int32")
    one, other, at = pl.Stream(), pl.Stream(), byte_of(0, 2, each, scatter)
    sim.synchronize()
    launch("sweep", BLOCKS, THREADS)(y, seen, each, scatter, -1, stream=one)
    other.fill(y[at : at + 1], 0)
    with pytest.raises(pl.CudaError, match="data race between streams") as caught:
        sim.synchronize()
    caught.match(rf"{place('sweep')}: block \(0, 0, 0\), thread \(2, 0, 0\)")


def test_a_race_between_streams_is_found_at_the_end_of_interleaved_stores(sim):
    y, one, other = pl.empty(2 * BLOCKS * THREADS, "int32"), pl.Stream(), pl.Stream()
    sim.synchronize()
    launch("put_pairs", BLOCKS, THREADS)(y, 2, stream=one)
    other.fill(y[-1:], 0)
    with pytest.raises(pl.CudaError, match=r"the write by put_pairs: .*small\.cu:\d+, or another line"):
        sim.synchronize()


@pytest.mark.parametrize("line", ["first of a pair", "second of a pair"])
def test_a_line_is_suppressed_among_interleaved_stores(sim, line):
    y, one, other = pl.empty(2 * BLOCKS * THREADS, "int32"), pl.Stream(), pl.Stream()
    sim.synchronize()
    with pl.sim.suppress("races", f"small.cu:{small.line(line)}"):
        launch("put_pairs", BLOCKS, THREADS)(y, 2, stream=one)
        other.fill(y[-2:], 2)
    sim.synchronize()
    assert y.numpy()[-4:-2].tolist() == [1, 2]


def test_another_stream_may_fill_the_gaps_between_interleaved_stores(sim):
    y = pl.zeros((BLOCKS * THREADS, 4), "int32")
    sim.synchronize()
    launch("put_pairs", BLOCKS, THREADS)(y, 4, stream=pl.Stream())
    pl.Stream().fill(y[:, 2:], 3)
    sim.synchronize()
    assert (y.numpy() == [1, 2, 3, 3]).all()


def fill_channel(y, stream):
    stream.fill(y[::3], 1)


def put_channel(y, stream):
    launch("put_every", BLOCKS, THREADS)(y, 3, stream=stream)


@pytest.mark.parametrize("write", [fill_channel, put_channel])
@pytest.mark.parametrize("at", [3, 3 << 17, -63, -3])
def test_a_race_between_streams_is_found_anywhere_in_a_strided_write(sim, write, at):
    y, one, other = pl.empty(3 * BLOCKS * THREADS, "uint8"), pl.Stream(), pl.Stream()
    sim.synchronize()
    write(y, one)
    other.fill(y[at - 2 :], 0)
    with pytest.raises(pl.CudaError, match=f"write at offset {at % y.size} of"):
        sim.synchronize()


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda x: np.broadcast_to(x[100], x.shape)])
@pytest.mark.parametrize("column", [0, 511])
def test_a_race_between_streams_is_found_in_whatever_order_a_copy_reads(sim, view, column):
    x, y = np.zeros((512, 512), "int32"), pl.empty((512, 512), "int32")
    one, other = pl.Stream(), pl.Stream()
    sim.synchronize()
    with gated(one):
        one.copy(y, pl.asbuffer(view(x)))
        other.fill(pl.asbuffer(x[100, column : column + 1]), 0)
    with pytest.raises(pl.CudaError, match=r"(?s)between streams.*the read by a copy"):
        sim.synchronize()


def test_streams_may_each_write_a_channel_of_their_own(sim):
    y = pl.zeros(3 * BLOCKS * THREADS, "uint8")
    sim.synchronize()
    for channel, write in enumerate([put_channel, fill_channel, put_channel]):
        write(y[channel:], pl.Stream())
    sim.synchronize()
    assert y.numpy().all()


@pytest.mark.once
def test_a_race_between_streams_outlasts_many_scattered_kernels(sim):
    y, z = pl.empty(1 << 16, "uint8"), pl.empty(1 << 16, "uint8")
    seen, one, other = pl.empty(1, "int32"), pl.Stream(), pl.Stream()
    sim.synchronize()
    with gated(other):
        for target in [y] + [z] * 40:
            launch("sweep", y.size // THREADS, THREADS)(target, seen, 1, 9973, -1, stream=one)
        other.fill(y[-1:], 0)
        one.synchronize()
    with pytest.raises(pl.CudaError, match=rf"the write by sweep: .*{place('sweep')}"):
        sim.synchronize()


@pytest.mark.once
def test_a_signal_between_streams_outlasts_what_it_excuses(sim):
    y, data, flag = pl.empty(48 << 20, "uint8"), pl.empty(32, "int32"), pl.zeros(1, "int32")
    received, one, other = pl.empty(1, "int32"), pl.Stream(), pl.Stream()
    sim.synchronize()
    with gated(other):
        launch("put")(data, 7, stream=one)
        launch("put_every_and_signal", 320, 256)(y, 512, flag, stream=one)
        for _ in range(8):  # smaller, and together too much for the history
            launch("put_every", 256, 256)(y, 512, stream=one)
        launch("receive", 1, 1)(received, data, flag, stream=other)
        one.synchronize()
    assert received.item() == 7


@pytest.mark.once
@pytest.mark.parametrize("each", [1, 4])
def test_a_sweep_over_bytes_takes_little_memory(each):
    script = """
        import os, pathlib, sys
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        import pylaunch as pl
        peak = lambda: int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
        sweep, each = pl.compile(pathlib.Path(sys.argv[1])).kernel("sweep"), int(sys.argv[2])
        y, seen = pl.zeros(1 << 24, "uint8"), pl.zeros(1, "int32")
        pl.Device().synchronize()
        before = peak()
        sweep(y, seen, each, 1, -1, grid=y.size // each // 256, block=256)
        pl.Device().synchronize()
        print((peak() - before) / y.size)
    """
    per_byte = float(run_script(script, small.SOURCE, each, env={"PYLAUNCH_DEVICE": "sim"}).stdout)
    assert per_byte < 2  # a stamp has 8
