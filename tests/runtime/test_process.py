"""The life of a process: exit, fork, Ctrl-C and fatal errors."""

import inspect
import textwrap

import pytest

from support import run_script, signals

PRELUDE = inspect.getsource(signals)
PRELUDE += r'''
import atexit, os, signal, sys, threading, time, warnings
import numpy as np, pylaunch as pl

SOURCE = r"""
#include <cassert>
__device__ int variable;
extern "C" __global__ void add(int *total, int amount) { atomicAdd(total, amount); }
extern "C" __global__ void insist(int truth) { assert(truth); }
// Runs until the flag is raised, or for some seconds.
extern "C" __global__ void wait_for(volatile int *flag, int *out, long long patience) {
    while (!*flag && --patience) {}
    *out = 1;
}
"""
device = pl.Device()
module = pl.compile(SOURCE)
add, insist, wait_for = (module.kernel(k).configure(grid=1, block=1) for k in ("add", "insist", "wait_for"))
stream, total = pl.Stream(), pl.zeros(1, "int32")
SECOND = {"host": 2 * 10**9, "sim": 30_000, "cuda": 10**6}[device.kind]  # roughly, in rounds of wait_for

def block(stream, seconds, ended=total):
    flag = pl.pinned_empty(1, "int32")
    flag[0] = 0
    wait_for(flag, ended, int(seconds * SECOND), stream=stream)
    return flag

def refused(error_type, call):
    try:
        call()
    except error_type as error:
        return error
    raise AssertionError(f"line {call.__code__.co_firstlineno} did not raise")

def interrupt(wait):
    # A KeyboardInterrupt would stop the simulator's kernels too.
    error_type = InterruptedError if device.kind == "sim" else KeyboardInterrupt
    def handler(*_):
        raise error_type
    with signal_when_waiting(handler):
        refused(error_type, lambda: wait())

def in_child(work):
    with warnings.catch_warnings(action="ignore"):  # of forking with threads
        pid = os.fork()
    if pid == 0:
        signal.alarm(200)
        work()
        sys.exit(0)  # with all destructors
    assert os.waitpid(pid, 0)[1] == 0

def host_works():
    with pl.Device("host"):
        out = pl.zeros(1, "int32")
        pl.compile(SOURCE).kernel("add")(out, 1, grid=100, block=2)
        assert out.numpy()[0] == 200
'''


def run(device, script, **options):
    return run_script(PRELUDE + textwrap.dedent(script), env={"PYLAUNCH_DEVICE": str(device)}, **options)


def run_silently(device, script):
    done = run(device, script)
    assert (done.stdout, done.stderr) == ("", "")


EXITS = {
    "live objects and queued work": """
        pool = pl.MemoryPool(1 << 20)
        with stream.capture() as graph:
            add(total, 1)
        block(stream, 0.2)
        graph.launch(stream)
        buffer = pl.zeros((8, 16), stream=stream, pool=pool)
        stream.read(buffer, np.empty((8, 16), "float32"), blocking=False)
        cycle = [stream.record(), buffer.__dlpack__(), module.variable("variable"), buffer[1:]]
        cycle.append(cycle)
    """,
    "an open batch and an open capture": """
        block(stream, 0.1)
        batch, capture = stream.batch(), pl.Stream().capture()
        for context in (batch, capture):
            context.__enter__()
            for _ in range(5):
                add(total, 1)
    """,
    "busy daemon threads": """
        def work(own):
            while True:
                with own.batch():
                    add(pl.zeros(1, "int32"), 1)
                own.synchronize()
        for _ in range(3):
            threading.Thread(target=work, args=[pl.Stream()], daemon=True).start()
        block(stream, 0.15 if device.kind == "sim" else 1)  # sim tells of kernels that outlast its wait
        threading.Thread(target=stream.synchronize, daemon=True).start()
        time.sleep(0.1)
    """,
    "work in a destructor": """
        class Late:
            def __del__(self, add=add, total=total, Error=pl.Error):
                try:
                    add(total, 1)
                    total.close()
                except Error:
                    pass
        late = Late()
    """,
}


@pytest.mark.parametrize("case", EXITS)
def test_exit_is_silent(pl_device, case):
    run_silently(pl_device, EXITS[case])


def test_exit_handlers_can_work_whenever_they_were_registered(pl_device):
    early = "import atexit; atexit.register(lambda: (add(total, 1), print(total.numpy()[0])))\n"
    script = early + PRELUDE + "atexit.register(lambda: add(total, 2))"
    done = run_script(script, env={"PYLAUNCH_DEVICE": str(pl_device)})
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_the_host_works_in_a_forked_child_whatever_other_threads_were_doing(pl_device):
    script = """
        host_works()
        stop = threading.Event()
        def work():
            while not stop.is_set():
                for where in (device, "host"):
                    pl.zeros(100, stream=pl.Stream(where)).numpy()
                add(total, 1)
        threads = [threading.Thread(target=work) for _ in range(2)]
        for thread in threads: thread.start()
        try:
            for _ in range(10): in_child(host_works)
        finally:
            stop.set()
        for thread in threads: thread.join()
        assert total.numpy()[0] > 0
    """
    run_silently(pl_device, script)


def test_a_forked_child_leaves_held_launches_and_other_threads_captures_behind():
    script = """
        import mmap
        shared = np.frombuffer(mmap.mmap(-1, 4), "int32")
        capturing, forked = threading.Event(), threading.Event()
        def capture():
            with pl.Stream().capture():
                capturing.set()
                forked.wait()
        add(shared, 0, stream=stream)
        threading.Thread(target=capture).start()
        capturing.wait()
        try:
            with stream.batch():
                add(shared, 1)
                in_child(device.synchronize)
        finally:
            forked.set()
        stream.synchronize()
        assert shared[0] == 1
    """
    run_silently("host", script)


def test_what_a_forked_child_inherits(pl_device):
    script = """
        add(total, 5, stream=stream)
        event = stream.record()
        event.synchronize()

        def on_cpu():
            add(total, 1, stream=stream)
            assert total.numpy()[0] == 6

        def on_gpu():
            for call in (
                lambda: add(total, 1), lambda: total.numpy(), lambda: pl.zeros(1), lambda: pl.Stream(),
                lambda: stream.synchronize(), lambda: event.query(), lambda: pl.compile(SOURCE).kernel("add"),
            ):
                assert "spawn" in str(refused(pl.Error, call))

        in_child(on_gpu if device.kind == "cuda" else on_cpu)
        add(total, 2)
        assert total.numpy()[0] == 7
    """
    run_silently(pl_device, script)


def test_ctrl_c_interrupts_every_wait(pl_device):
    script = """
        other, out = pl.Stream(), np.zeros(1, "int32")
        waits = (
            lambda: stream.synchronize(),
            lambda: device.synchronize(),
            lambda: stream.record().synchronize(),
            lambda: total.numpy(),
            lambda: stream.read(total, out),
            lambda: stream.write(total, out),
        )
        for wait in waits:
            wait()  # the first copies and events may wait for the whole device
            flag = block(stream, 5)
            interrupt(wait)
            assert not stream.query(), f"the wait in line {wait.__code__.co_firstlineno} ran to its end"
            flag[0] = 1
            device.synchronize()  # also for a copy that was left behind
        add(total, 1, stream=stream)
        assert total.numpy()[0] == 2
    """
    run_silently(pl_device, script)


def test_ctrl_c_interrupts_a_wait_behind_a_launch_into_a_full_queue(pl_device):
    script = """
        add(total, 0, stream=stream)
        ended = pl.pinned_empty(1, "int32")
        ended[0] = 0
        flag, launched = block(stream, 10, ended), 0
        def produce():
            global launched
            while not flag[0]:
                add(total, 0, stream=stream)
                launched += 1
        thread, seen = threading.Thread(target=produce, daemon=True), -1
        thread.start()
        while seen != launched or not launched:
            seen = launched
            time.sleep(0.2)
        allocate = lambda: pl.empty(12345, stream=stream)
        for wait in (stream.synchronize, device.synchronize, total.numpy, stream.batch().__enter__, allocate):
            interrupt(wait)
            assert not ended[0], f"{wait} waited for the kernel"
        flag[0] = 1
        thread.join()
    """
    run_silently(pl_device, script)


@pytest.mark.pl_gpu
def test_ctrl_c_interrupts_a_wait_for_a_stream_that_is_unknown_to_us(pl_device):
    script = """
        import ctypes
        driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        loaded, kernel, flag = ctypes.c_void_p(), ctypes.c_void_p(), pl.pinned_empty(1, "int32")
        flag[0] = 0
        params = (ctypes.c_uint64 * 3)(flag.ctypes.data, total.ptr, 5 * SECOND)
        pointers = (ctypes.c_void_p * 3)(*(ctypes.addressof(params) + 8 * i for i in range(3)))
        device.synchronize()
        assert not driver.cuStreamCreate(ctypes.byref(handle), 1)
        assert not driver.cuModuleLoadData(ctypes.byref(loaded), module.image)
        assert not driver.cuModuleGetFunction(ctypes.byref(kernel), loaded, b"wait_for")
        assert not driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, handle, pointers, None)
        interrupt(device.synchronize)
        assert driver.cuStreamQuery(handle), "the wait ran to its end"
        threading.Timer(0.1, flag.fill, [1]).start()
        device.synchronize()
        assert not driver.cuStreamQuery(handle)

        with pl.Stream.wrap(handle.value, own=True):
            add(total, 1)
        assert total.numpy()[0] == 2
    """
    run_silently(pl_device, script)


def test_a_signal_handler_may_use_what_is_being_waited_for(pl_device):
    script = """
        def handler(*_):
            add(pl.zeros(1, "int32", stream=stream), 1, stream=stream)
            flag[0] = 1
            stream.synchronize()
            total.close()
            stream.close()
        add(total, 0, stream=stream)
        total.numpy()  # the first one imports
        flag = block(stream, 5)
        with signal_when_waiting(handler):
            assert total.numpy()[0] == 1 and flag[0] == 1
    """
    run_silently(pl_device, script)


@pytest.mark.pl_gpu
def test_after_a_fatal_error_every_call_says_what_happened_first(pl_device):
    script = """
        event, pool = stream.record(), pl.MemoryPool()
        add(8, 1, stream=stream)
        first = refused(pl.CudaError, lambda: stream.synchronize())
        assert first.fatal and first.name == "CUDA_ERROR_ILLEGAL_ADDRESS", first
        for call in (
            lambda: add(total, 1), lambda: total.numpy(), lambda: pl.zeros(1), lambda: pl.empty(1, pool=pool),
            lambda: pl.Stream(), lambda: event.query(), lambda: device.synchronize(), lambda: stream.record(),
        ):
            error = refused(pl.CudaError, call)
            assert error.fatal and error.name == first.name and first.name in str(error), error
        total.close()
        stream.close()
        host_works()
    """
    run_silently(pl_device, script)


def test_a_fault_that_nobody_waited_for_does_not_disturb_exit(pl_device):
    done = run(pl_device, "insist(0); time.sleep(0.1); print('end')", check=False)
    assert (done.stdout, done.returncode) == ("end\n", pl_device.kind == "sim")  # which reports it
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
