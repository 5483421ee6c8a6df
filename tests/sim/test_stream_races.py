"""Races between streams, which must be found or excused whichever kernel happens to run first."""

import contextlib

import numpy as np
import pytest
from sim.small import launch, place

import pylaunch as pl
from support.ordering import gated


@pytest.fixture
def two(sim):
    """Two streams, and a buffer for them to share and one for results, all settled."""
    made = pl.Stream(), pl.Stream(), pl.zeros(32, "int32"), pl.zeros(32, "int32")
    sim.synchronize()
    return made


@pytest.mark.parametrize("held", [0, 1])
def test_the_report_is_the_same_whichever_runs_first(sim, two, held):
    a, b, x, y = two
    with gated(two[held]):
        launch("put")(x, 1, stream=a)
        launch("copy")(y, x[5:], 0, block=8, stream=b)
        two[1 - held].synchronize()
    with pytest.raises(pl.CudaError) as caught:
        sim.synchronize()
    caught.match(
        rf"^copy: .*{place('copy')}: block \(0, 0, 0\), thread \(0, 0, 0\): data race between streams"
    )
    caught.match(r"this read at offset 20 of a buffer of 128 bytes allocated at .*test_stream_races\.py")
    caught.match(rf"the write by put: .*{place('put')}: block \(0, 0, 0\), thread \(5, 0, 0\)")


def by_a_third_stream(a, b):
    between = pl.Stream()
    between.wait(a)
    b.wait(between)


def by_a_stream_of_the_host(a, b):
    between = pl.Stream("host")
    between.wait(a)
    between.synchronize()


ORDERS = {
    "wait": lambda a, b: b.wait(a),
    "event": lambda a, b: b.wait(a.record()),
    "third": by_a_third_stream,
    "host stream": by_a_stream_of_the_host,
    "synchronize": lambda a, b: a.synchronize(),
    "event synchronize": lambda a, b: a.record().synchronize(),
    "device": lambda a, b: a.device.synchronize(),
}


@pytest.mark.parametrize("order", ORDERS)
def test_ordered_streams_do_not_race(sim, two, order):
    a, b, x, y = two
    launch("put")(x, 3, stream=a)
    ORDERS[order](a, b)
    launch("copy")(y, x, 0, stream=b)
    sim.synchronize()
    assert (y.numpy() == 3).all()


def test_an_event_orders_only_what_came_before_it(sim, two):
    a, b, x, y = two
    b.wait(a.record())
    launch("put")(x, 3, stream=a)
    launch("copy")(y, x, 0, stream=b)
    with pytest.raises(pl.CudaError, match="between streams"):
        sim.synchronize()


@pytest.mark.parametrize(
    ("other", "races"),
    [
        (lambda b, x, y: b.fill(x[15:], 2), "a fill"),
        (lambda b, x, y: b.fill(x[16:], 2), None),
        (lambda b, x, y: b.copy(y[::2], x[::2]), "a copy"),
        (lambda b, x, y: launch("put")(x[15:], 2, block=16, stream=b), "put"),
        (lambda b, x, y: launch("put")(x[16:], 2, block=16, stream=b), None),
        (lambda b, x, y: launch("count")(x, stream=b), "count"),
    ],
)
def test_only_the_bytes_that_are_touched_count(sim, two, other, races):
    a, b, x, y = two
    launch("put")(x, 1, block=16, stream=a)
    other(b, x, y)
    with (
        pytest.raises(pl.CudaError, match=f"^{races}.*between streams") if races else contextlib.nullcontext()
    ):
        sim.synchronize()
    assert (x.numpy()[1:15] == 1).all()


def test_numpy_arrays_race_too(sim, two):
    a, b, *_ = two
    x = np.zeros(32, "int32")
    launch("put")(x, 1, stream=a)
    launch("put")(x, 2, stream=b)
    with pytest.raises(pl.CudaError, match="between streams"):
        sim.synchronize()


def test_streams_may_share_by_atomics(sim, two):
    a, b, x, y = two
    for stream in (a, b):
        launch("count")(x[2:], stream=stream)
    launch("receive")(y, x, x[1:], block=1, stream=a)
    launch("publish")(x, x[1:], block=1, stream=b)
    sim.synchronize()
    assert (y.numpy()[0], x.numpy()[2]) == (5, 64)


def test_a_signal_passes_on_what_its_stream_waited_for(sim, two):
    a, b, x, y = two
    earlier, own = pl.Stream(), pl.zeros(2, "int32")
    sim.synchronize()
    with gated(b):
        launch("put")(x, 7, stream=earlier)
        a.wait(earlier)
        launch("publish")(own, own[1:], block=1, stream=a)
        launch("receive")(y, x, own[1:], block=1, stream=b)
        a.synchronize()
    assert y.numpy()[0] == 7


def test_memory_that_passes_between_streams_through_the_pool_does_not_race(sim, two):
    for step in range(300):
        with two[step % 2]:
            scratch = pl.empty(32 * (1 + step % 37) << step % 11, "int32")
            launch("put")(scratch, step)
            launch("increase")(two[2 + step % 2], scratch)
    sim.synchronize()
    assert (two[2].numpy()[0], two[3].numpy()[0]) == (299, 300)


@pytest.mark.parametrize("is_ordered", [True, False])
def test_a_graphs_nodes_are_ordered_by_its_edges(sim, two, is_ordered):
    a, b, x, y = two
    with a.capture() as graph:
        b.wait(a)
        launch("put")(x, 3, stream=a)
        if is_ordered:
            b.wait(a)
        launch("copy")(y, x, 0, stream=b)
        a.wait(b)
    graph.launch(a)
    graph.launch(a)
    with contextlib.nullcontext() if is_ordered else pytest.raises(pl.CudaError, match="streams of a graph"):
        sim.synchronize()
    assert (y.numpy() == 3).all()


def test_it_can_be_suppressed(sim, two):
    a, b, x, y = two
    with pl.sim.suppress("races", "copy"):
        launch("put")(x, 0, stream=a)
        launch("copy")(y, x, 0, stream=b)
    sim.synchronize()
    assert not y.numpy().any()
