"""Bugs in Triton that the simulator must report by line, their twins, and right kernels that look wrong."""

import importlib
import inspect
import re

import numpy as np
import pytest

import pylaunch as pl

N = 256
i = np.arange(N)
x = (i + 1).astype("float32")
total = np.where(i == 0, x.sum(), 0)
halves = np.where(i < 128, x + np.roll(x, 128), 0)

# For each kernel: what its report says, what its twin leaves in y, and the number of programs.
KERNELS = {
    "lacks_a_mask_on_a_store": (r"out-of-bounds write .* offset 1024 of argument 0 \(y\)", 1, 1),
    "has_a_mask_that_is_one_too_long": (r"out-of-bounds read .* offset 1024 of argument 1 \(x\)", total, 1),
    "reads_before_the_start": ("out-of-bounds read .* offset -4", i, 1),
    "writes_into_another_tensor": ("out-of-bounds write .*\n.* lands at .* of argument 1", 1, 1),
    "overflows_an_index": ("out-of-bounds read .* offset -512", x, 1),
    "promises_a_false_alignment": ("misaligned read", (x + 1) * (i < N - 16), 1),
    "updates_without_an_atomic": ("different blocks", total, 2),
    "two_programs_write_one_place": ("different blocks", x, 2),
    "reads_back_without_a_barrier": ("data race in global memory", x[::-1], 1),
    "shifts_in_place": ("data race in global memory", (x + 1) % (N + 1), 1),
    "hands_out_a_counter_that_it_updates": ("data race .* is stored to offset .* of argument 0", 1, 1),
    "appends_at_a_position_that_it_updates": ("data race .* is used as an address", (i > 0) & (i <= 128), 1),
    "signals_without_a_release": ("different blocks", halves + 2 * (i == 255), 2),
    "counts_without_an_acquire": ("different blocks", halves + 2 * (i == 255), 2),
    "adds_to_an_unwritten_buffer": ("uninitialised", x + 1, 1),
    "hides_a_nan_in_a_maximum": ("uninitialised", N * (i == 0), 1),
    "multiplies_padding_by_zero": ("uninitialised", 1, 1),
    "divides_by_zero": ("division by zero", N // (i + 1), 1),
    "updates_a_small_block_in_place": (None, x, N // 8),
    "updates_a_scalar_in_place": (None, x, N),
    "uses_spare_copies_for_nothing": (None, 2 * x, N),
    "sums_a_small_block_that_it_updates": (None, (x + x[:16].sum()) * (i < 16), 1),
    "divides_by_zero_outside_its_mask": (None, N // (i + 1), 1),
    "multiplies_rows_of_padding": (None, x, 1),
    "takes_turns_at_a_lock": (None, halves, 2),
    "scans_sorts_and_counts": (None, x.cumsum() + 1, 1),
}

pytestmark = pytest.mark.once


@pytest.fixture
def kernels(triton):
    return importlib.import_module("sim.programs.planted_triton")


def run(kernels, name, planted):
    y = pl.zeros(N)
    getattr(kernels, name)[(KERNELS[name][2],)](y, pl.to_device(x), pl.empty(N), N, int(planted))
    return y.numpy()


@pytest.mark.parametrize("hopper", ["sim"], indirect=True)
@pytest.mark.parametrize("name", [name for name, case in KERNELS.items() if case[0]])
def test_the_bug_is_reported_with_its_lines(kernels, name):
    with pytest.raises(pl.CudaError, match=KERNELS[name][0]) as caught:
        run(kernels, name, planted=True)
    lines, first = inspect.getsourcelines(getattr(kernels, name).fn)
    marked = [number for number, line in enumerate(lines, first) if line.endswith("# !\n")]
    assert marked
    for line in marked:
        assert re.search(rf"planted_triton\.py:{line}\b", str(caught.value))


@pytest.mark.parametrize("name", KERNELS)
def test_the_twin_is_right_and_clean(kernels, name):
    np.testing.assert_array_equal(run(kernels, name, planted=False), KERNELS[name][1])


@pytest.mark.parametrize("hopper", ["sim"], indirect=True)
def test_a_used_spare_copy_belongs_to_the_check_of_races(kernels):
    name = "hands_out_a_counter_that_it_updates"
    others = dict.fromkeys(["bounds", "uninitialized", "barriers", "division"], False)
    with pl.sim.checks(**others), pytest.raises(pl.CudaError, match="data race") as caught:
        run(kernels, name, planted=True)
    use, read, write = re.findall(r"planted_triton\.py:\d+", str(caught.value))
    for line in use, read, write:
        with pl.sim.suppress("races", line):
            run(kernels, name, planted=True)
    with pl.sim.checks(races=False):
        run(kernels, name, planted=True)
