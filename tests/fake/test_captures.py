"""Our captures and another library's, under the driver's rules for what a capture forbids."""

import gc
import threading

import pytest

import pylaunch as pl
from fake import kernels


def test_a_capture_records_and_each_replay_launches(fake):
    launch, stream = kernels.load(), pl.Stream()
    with stream.capture() as graph:
        launch(None, 1)
        launch(None, 2)
    assert fake.launches == []
    graph.launch()
    graph.launch()
    assert [seen.params[8] for seen in fake.launches] == [1, 2, 1, 2]


def test_only_instantiating_counts_as_instantiating():
    launch, stream = kernels.load(), pl.Stream()
    before = stream.device._instantiating_ns
    with stream.capture() as graph:
        launch(None, 1)
        assert stream.device._instantiating_ns == before
    after = stream.device._instantiating_ns
    graph.launch()
    assert before < after == stream.device._instantiating_ns


def test_our_graph_keeps_its_buffers_and_modules(fake):
    stream = pl.Stream()
    with stream.capture() as graph:
        kernels.load()(pl.zeros(4), 0)
    kernels.settle()
    assert pl.Device().pool.allocated_bytes > 0
    graph.launch()
    del graph
    kernels.settle()
    assert (pl.Device().pool.allocated_bytes, fake.live()["module"], fake.live()["graph_exec"]) == (0, 0, 0)


def test_a_foreign_graph_keeps_our_buffers_and_modules_until_its_last_replay_is_done(fake):
    launch, buffer, stream = kernels.load(), pl.zeros(4), fake.create_stream()
    with fake.capture(stream) as graph:
        launch(buffer, 0, stream=stream)
    del launch, buffer
    kernels.settle()
    with fake.hold(stream):
        graph.launch(stream)
        graph.destroy()
        pl.Device().pool.trim()
        assert pl.Device().pool.allocated_bytes > 0
    kernels.settle()
    assert (pl.Device().pool.allocated_bytes, fake.live()["module"], fake.live()["user_object"]) == (0, 0, 0)


def test_a_batch_on_a_stream_that_another_library_captures_is_recorded(fake):
    launch, stream = kernels.load(), fake.create_stream()
    wrapped = pl.Stream.wrap(stream)
    with fake.capture(stream) as graph, wrapped.batch():
        for index in range(200):
            launch(None, index)
    assert fake.launches == []
    graph.launch(stream)
    assert [seen.params[8] for seen in fake.launches] == list(range(200))


def test_a_stream_may_be_met_for_the_first_time_while_it_is_captured(fake):
    launch, buffer, stream = kernels.load(), pl.zeros(4), fake.create_stream(blocking=True)
    pl.Device().synchronize()
    with fake.capture(stream) as graph:
        launch(buffer, 7, stream=stream)
    graph.launch(stream)
    assert [(seen.stream, seen.params[8]) for seen in fake.launches] == [(stream, 7)]


def make_garbage():
    """One used object of each kind whose teardown calls the driver, in a reference cycle."""
    stream, pool, launch = pl.Stream(), pl.MemoryPool(), kernels.load()
    buffer = pl.zeros(4, stream=stream, pool=pool)
    with stream.capture() as graph:
        launch(buffer, 0)
    graph.launch()
    garbage = [stream, pool, launch, buffer, graph, stream.record(), pl.pinned_empty(4, "int32"), pl.zeros(4)]
    garbage.append(garbage)


@pytest.mark.parametrize("foreign", [False, True], ids=["ours", "foreign"])
@pytest.mark.parametrize("thread", ["this", "another"])
def test_a_garbage_collection_does_not_break_a_capture(fake, foreign, thread):
    launch, stream = kernels.load(), pl.Stream()
    gc.disable()
    make_garbage()
    with fake.capture(stream.handle) if foreign else stream.capture() as graph:
        if thread == "this":
            gc.collect()
        else:
            collector = threading.Thread(target=gc.collect)
            collector.start()
            collector.join()
        launch(pl.empty(1 << 20, stream=stream), 5, stream=stream)
    fake.clear()
    graph.launch(stream.handle)
    assert [seen.params[8] for seen in fake.launches] == [5]


@pytest.mark.parametrize("foreign", [False, True], ids=["ours", "foreign"])
@pytest.mark.parametrize("call", ["synchronize", "query", "numpy"])
def test_an_illegal_call_says_so_before_it_breaks_the_capture(fake, foreign, call):
    launch, stream = kernels.load(), pl.Stream()
    buffer = pl.zeros(4, stream=stream)
    with stream, fake.capture(stream.handle) if foreign else stream.capture() as graph:
        launch(buffer, 0)
        with pytest.raises(pl.Error, match="captur"):
            getattr(buffer if call == "numpy" else stream, call)()
    graph.launch(stream.handle)
    assert len(fake.launches) == 1


def test_a_fork_that_is_not_joined_fails_and_leaves_both_streams_usable(fake):
    launch, stream, side = kernels.load(), pl.Stream(), pl.Stream()
    with pytest.raises(pl.Error), stream.capture():
        side.wait(stream)
        launch(None, 0, stream=side)
    launch(None, 1, stream=stream)
    launch(None, 2, stream=side)
    assert [seen.params[8] for seen in fake.launches] == [1, 2]
