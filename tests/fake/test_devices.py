"""Finding the driver, two GPUs, and other people's contexts."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pylaunch as pl
from fake import kernels
from fake.driver import ILLEGAL_ADDRESS
from pylaunch.__main__ import _main

SYSTEM_DRIVER_MISMATCH = 803


def test_import_calls_nothing_and_describing_a_device_makes_no_context(fake):
    assert fake.calls == []
    device = pl.Device()
    assert (device.kind, device.index, device.name) == ("cuda", 0, "Fake GPU 0")
    assert device.compute_capability == (9, 0)
    assert device.properties["multiprocessor_count"] == 132
    assert fake.live()["context"] == 0


def test_a_driver_with_no_gpu_means_the_host_with_one_warning(fake):
    fake.settings.device_count = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [pl.Device().kind, pl.Device().kind] == ["host", "host"]
    assert len(caught) == 1


def test_a_failing_driver_raises_and_the_host_still_works(fake):
    fake.fail("cuInit", SYSTEM_DRIVER_MISMATCH, times=1000)
    for _ in range(2):
        with pytest.raises(pl.CudaError) as caught:
            pl.Device()
        assert caught.value.code == SYSTEM_DRIVER_MISMATCH
        assert caught.value.name == "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
    assert pl.to_device([1, 2], device="host").numpy().tolist() == [1, 2]


def test_an_old_driver_is_refused_with_both_versions(fake):
    fake.settings.version = 12020
    with pytest.raises(pl.Error, match=r"12\.2.*12\.4|12\.4.*12\.2"):
        pl.Device()


def test_the_oldest_supported_driver_works_and_refuses_newer_ptx(fake):
    fake.settings.version = 12040
    with pytest.raises(pl.CompileError, match=r"(?s)9\.0.*12\.4|12\.4.*9\.0"):
        pl.Module(kernels.PTX.replace(".version 8.0", ".version 9.0"))
    kernels.load()(None, 1)
    assert len(fake.launches) == 1


def test_a_driver_may_lack_what_the_oldest_one_does_without(fake):
    fake.settings.lacks = b"cuCtxRecordEvent"
    kernels.load()(None, 1)
    pl.Device().synchronize()
    assert "cuCtxSynchronize" in fake.calls


def test_a_driver_that_lacks_anything_else_is_refused(fake):
    fake.settings.lacks = b"cuLaunchKernelEx"
    with pytest.raises(pl.Error, match="lacks cuLaunchKernelEx"):
        pl.Device("cuda:0")


def test_info_lists_the_gpus_and_the_library(capsys):
    assert _main(["info"]) == 0
    output = capsys.readouterr().out
    assert "CUDA 13.0, /" in output
    assert "Fake GPU 1, compute capability 9.0" in output


def test_info_reports_a_failing_driver_and_goes_on(fake, capsys):
    fake.fail("cuInit", SYSTEM_DRIVER_MISMATCH, times=1000)
    assert _main(["info"]) == 0
    output = capsys.readouterr().out
    assert "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in output
    assert "NVRTC" in output


def test_the_demo_fails_where_the_answers_are_wrong(capsys):
    assert _main(["demo"]) == 1  # the fake runs no kernels
    assert "values are wrong" in capsys.readouterr().err


def test_the_environment_chooses_the_device(monkeypatch):
    monkeypatch.setenv("PYLAUNCH_DEVICE", "cuda:1")
    assert pl.zeros(1).device.index == 1


def test_objects_belong_to_their_device_whatever_is_current(fake):
    launch, buffer = kernels.load(device=1), pl.to_device([1.0, 2.0], device=1)
    with pl.Stream(0):
        launch(buffer, 0)
        assert buffer.numpy().tolist() == [1, 2]
    assert [seen.device for seen in fake.launches] == [1]


def test_another_devices_array_or_stream_is_refused(fake):
    launch, buffer = kernels.load(device=0), pl.empty(4, device=1)
    for array in (buffer, kernels.ForeignArray(buffer)):
        with pytest.raises(ValueError, match="cuda:1"):
            launch(array, 0)
    for stream in (pl.Stream(1), fake.create_stream(1)):
        with pytest.raises(ValueError, match="cuda:1"):
            launch(None, 0, stream=stream)
    assert fake.launches == []


def test_a_copy_between_devices_waits_for_its_source(fake):
    values, producer, consumer = np.arange(64, dtype="float32"), pl.Stream(0), pl.Stream(1)
    target = pl.zeros(64, stream=consumer)
    with fake.hold(producer):
        consumer.copy(target, pl.zeros(64, stream=producer))
        assert not consumer.query()
    consumer.copy(target, pl.to_device(values, stream=producer))
    assert np.array_equal(target.numpy(), values)


def use_everything(device):
    stream = pl.Stream(device)
    buffer = pl.to_device([1, 2, 3], stream=stream)
    launch = kernels.load(device=device)
    with stream.batch():
        launch(buffer, 0)
    with stream.capture() as graph:
        launch(buffer, 1)
    graph.launch()
    stream.record().synchronize()
    return buffer.numpy().tolist()


def test_a_foreign_context_is_current_again_afterwards(fake):
    fake.call("cuInit", 0)
    context = fake.create("cuCtxCreate_v4", None, 0, 0)
    assert use_everything(0) == use_everything(1) == [1, 2, 3]
    kernels.settle()
    assert fake.current_context == context


def test_the_device_that_another_library_chose_stays_current(fake):
    fake.call("cuCtxSetCurrent", fake.primary_context(1))
    use_everything(0)
    assert fake.current_context == fake.primary_context(1)


def test_fresh_threads_need_no_context(fake):
    launch, buffers = kernels.load(), [pl.zeros(4)]

    def on_a_fresh_thread(work):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()

    on_a_fresh_thread(lambda: launch(buffers[0], 0))
    assert on_a_fresh_thread(buffers[0].numpy).tolist() == [0] * 4
    assert on_a_fresh_thread(lambda: use_everything(1)) == [1, 2, 3]
    on_a_fresh_thread(buffers.clear)
    on_a_fresh_thread(kernels.settle)
    assert [seen.device for seen in fake.launches] == [0, 1, 1]


def test_after_a_fault_every_call_repeats_it_and_the_other_gpu_works(fake):
    launch, buffer, stream = kernels.load(), pl.empty(4), pl.Stream()
    fake.fault(ILLEGAL_ADDRESS)
    for call in (stream.synchronize, lambda: launch(buffer, 0), buffer.numpy, pl.Stream, lambda: pl.empty(4)):
        with pytest.raises(pl.CudaError, match="waiting for queued work") as caught:
            call()
        assert (caught.value.code, caught.value.fatal) == (ILLEGAL_ADDRESS, True)
    assert use_everything(1) == [1, 2, 3]


def test_to_device_takes_a_strided_view_from_the_host_device(fake):
    view = pl.to_device([0, 1, 2, 3], device="host")[::-2]
    assert pl.to_device(view, device=1).numpy().tolist() == [3, 1]
