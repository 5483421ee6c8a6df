"""Kernels that fail or never end, and what stays the same from run to run."""

import contextlib
import os
import re

import numpy as np
import pytest
from sim import small
from sim.small import launch, place

import pylaunch as pl
from support import run_script, wait_until
from support.signals import signal_when_waiting


def assert_usable():
    y = pl.zeros(32, "int32")
    launch("put")(y, 6)
    assert (y.numpy() == 6).all()


FAULTS = {
    "null": (700, "illegal address 0x0"),
    "trap": (719, "trap"),
    "assert": (710, r"Assertion `y\[0\] == 1` failed"),
    "call": (718, "no function"),
    "free": (700, "malloc did not give"),
    "stack": (714, "stack .* overflows"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("checked", [True, False])
def test_a_fault_names_its_first_thread_and_line(sim, fault, checked):
    with pl.sim.checks(
        **dict.fromkeys(["bounds", "races", "uninitialized", "barriers", "division"], checked)
    ):
        launch("fail", grid=500, block=64)(pl.zeros(2, "int32"), [*FAULTS].index(fault))
    where = r"small\.cu:\d+" if fault == "stack" else place(fault)
    with pytest.raises(
        pl.CudaError, match=rf"^fail: .*{where}.*: block \(2, 0, 0\), thread \(37, 0, 0\): "
    ) as caught:
        sim.synchronize()
    caught.match(FAULTS[fault][1])
    assert (caught.value.code, caught.value.fatal) == (FAULTS[fault][0], False)
    assert_usable()


def test_a_wait_for_shared_memory_that_nobody_writes_is_a_deadlock(sim):
    launch("wait_in_vain", block=64)()
    with pytest.raises(pl.CudaError, match=rf"{place('poll')}.*deadlock"):
        sim.synchronize()
    assert_usable()


@pytest.mark.parametrize("blocks", [1, 100])
def test_ctrl_c_stops_endless_kernels(sim, blocks):
    y = np.zeros(32 * blocks, "uint32")
    launch("endless", grid=blocks)(y)
    wait_until(y.any)
    with pytest.raises(KeyboardInterrupt) as caught, signal_when_waiting():
        sim.synchronize()
    caught.match(rf"endless: .*{place('endless')}.*stopped here")
    assert_usable()


def test_ctrl_c_stops_an_endless_loop_of_short_kernels(sim):
    flag, y, stream = pl.to_device(np.ones(1, "int32")), np.zeros(32, "int32"), pl.Stream()
    with stream, stream.repeat_while(flag):
        launch("put")(y, 1)
    wait_until(y.any)
    with pytest.raises(KeyboardInterrupt), signal_when_waiting():
        stream.synchronize()
    with contextlib.suppress(pl.CudaError):  # if the stop came too late for the interrupt to tell of it
        stream.synchronize()
    assert_usable()


@pytest.mark.once
def test_a_process_ends_although_its_kernel_does_not():
    script = """
        import pathlib, sys, pylaunch as pl
        y = pl.pinned_empty(64, "uint32")
        y[:] = 0
        pl.compile(pathlib.Path(sys.argv[1])).kernel("endless")(y, grid=2, block=32)
        while not y[0]:
            pass
        print("running")
    """
    ended = run_script(script, small.SOURCE, env={"PYLAUNCH_DEVICE": "sim"})
    assert ended.stdout == "running\n"
    assert re.search(rf"were not checked.*\nendless: .*{place('endless')}", ended.stderr)


@pytest.mark.once
@pytest.mark.parametrize(
    ("ending", "status", "report"),
    [
        ("kernel('race_twice')(y)", 1, "data race"),
        ("kernel('race_twice')(y); sys.exit(3)", 3, "data race"),
        ("pl.sim.coverage(sys.argv[2]); kernel('race_twice')(y)", 1, "data race"),
        ("kernel('race_twice')(y); kernel('fail')(y, 1)", 1, rf"(?s){place('trap')}.*data race"),
        ("kernel('fail')(y, 1)", 1, place("trap")),
        ("kernel('fail')(y, 0)", 1, "illegal address 0x0"),
        ("kernel('wait_in_vain')()", 1, "deadlock"),
        ("kernel('put')(y, 1)", 0, None),
        ("kernel('race_twice')(y)\ntry: y.numpy()\nexcept pl.CudaError: pass", 0, None),
    ],
)
def test_findings_that_no_wait_has_raised_are_reported_at_exit(tmp_path, ending, status, report):
    script = (
        "import pathlib, sys, pylaunch as pl\n"
        "module, y = pl.compile(pathlib.Path(sys.argv[1])), pl.zeros(256, 'int32')\n"
        "kernel = lambda name: module.kernel(name).configure(grid=4, block=64)\n"
        f"print('begun')\n{ending}"
    )
    ended = run_script(
        script, small.SOURCE, tmp_path / "kernels.info", env={"PYLAUNCH_DEVICE": "sim"}, check=False
    )
    assert (ended.returncode, ended.stdout) == (status, "begun\n")
    assert re.search(report, ended.stderr) if report else not ended.stderr


def test_an_instruction_that_it_lacks_is_named_with_its_line():
    text = ".version 8.0\n.target sm_90a\n.address_size 64\n.entry k() {\n.reg .b32 %r;\nfrob.b32 %r;\n}"
    with pytest.raises(pl.UnsupportedError, match=r"line 6: .* frob\.b32"):
        pl.Module(text, device="sim").kernel("k")


@pytest.mark.once
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_atomics_give_the_same_bits_on_any_number_of_cores():
    script = """
        import hashlib, os, pathlib, sys
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])
        import numpy as np, pylaunch as pl
        n = 1 << 18
        with pl.Device("sim"):
            kernel = pl.compile(pathlib.Path(sys.argv[1])).kernel("sum")
            for _ in range(2):
                total, order = pl.zeros(1), pl.empty(n, "int32")
                x = np.random.default_rng(0).standard_normal(n, "float32")
                kernel(total, order, pl.zeros(1, "int32"), x, grid=n // 128, block=128)
                print(total.numpy().tobytes().hex(), hashlib.sha256(order.numpy()).hexdigest())
    """
    lines = "".join(run_script(script, small.SOURCE, cores).stdout for cores in (1, 64)).splitlines()
    assert len(lines) == 4
    assert len(set(lines)) == 1


@pytest.mark.once
def test_memory_does_not_grow_with_the_grid():
    script = """
        import pathlib, sys, pylaunch as pl
        with pl.Device("sim") as device:
            kernel, total = pl.compile(pathlib.Path(sys.argv[1])).kernel("count"), pl.zeros(1, "int32")
            for blocks in (1 << 14, 1 << 20):
                kernel(total, grid=blocks, block=1)
                print(total.numpy()[0], open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
    """
    _, before, total, after = map(int, run_script(script, small.SOURCE).stdout.split())
    assert total == (1 << 14) + (1 << 20)
    assert after - before < 4096  # KiB, so 4 bytes for each block
