"""Bugs in CUDA C++ that the simulator must report by line, and their twins, which must be right and clean."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

import pylaunch as pl

pytestmark = pytest.mark.once

SOURCE = Path(__file__).parent / "programs" / "planted.cu"
N = 256
i = np.arange(N)
x = (i + 1).astype("float32")
total = np.where(i == 0, x.sum(), 0)
TWO_BLOCKS = {"grid": 2, "block": N // 2}

# For each kernel: what its report says, what its twin leaves in y, and any launch but one block of N.
KERNELS = {
    "writes_one_past_the_end": (
        r"out-of-bounds write of 4 bytes at offset 1024 of argument 0",
        1,
        {"grid": 2},
    ),
    "reads_one_past_the_end": (
        r"out-of-bounds read of 4 bytes at offset 1024 of argument 1",
        (x + 1) % (N + 1),
    ),
    "reads_before_the_start": (r"out-of-bounds read of 4 bytes at offset -4 of argument 1", i),
    "reads_far_away": (rf"out-of-bounds read of 4 bytes at offset {N << 32} of argument 1", x),
    "writes_into_another_buffer": (r"out-of-bounds write .* of argument 0 .*\n.* offset 0 of argument 1", 1),
    "reads_past_a_variable": ("out-of-bounds read .* offset 32 of the variable table of 32 bytes", i % 8 + 1),
    "overflows_an_index": ("out-of-bounds read of 4 bytes at offset -512 of argument 1", x),
    "loads_a_misaligned_vector": ("misaligned read", x[4 + i % 8 * 4] * x[5 + i % 8 * 4]),
    "writes_past_its_malloc": ("out-of-bounds write .* offset 12 of .* 12 bytes from malloc", x),
    "reads_after_its_free": ("use after free", x),
    "runs_into_the_next_shared_array": (
        "out-of-bounds read .* variable first .*\n.* variable second",
        np.roll(x, -1),
    ),
    "needs_more_dynamic_shared_memory": (
        "out-of-bounds write .* dynamic shared memory of 1024 bytes",
        x[::-1],
        {"shared": 4 * N},
    ),
    "runs_into_the_next_local_array": (
        "out-of-bounds read .* offset 32 of a local array",
        x[i % 8] + x[8 + i % 8],
    ),
    "reads_a_block_that_has_exited": ("block 0, which has exited", x[i ^ 128], TWO_BLOCKS | {"cluster": 2}),
    "lacks_a_barrier_before_a_read": ("data race in shared memory\n.* variable tile", x[::-1]),
    "lacks_a_barrier_before_a_rewrite": ("data race in shared memory", 2 * x[::-1]),
    "lacks_a_syncwarp": ("lanes of one warp", x[i ^ 1]),
    "syncs_only_its_half_of_the_warp": ("lanes of one warp", x[i ^ 1]),
    "counts_on_volatile_for_lockstep": ("lanes of one warp", x[i ^ 1]),
    "races_on_one_byte": (
        r"thread \(255, 0, 0\): data race.*\n.* offset 0 .*\n.* thread \(0, 0, 0\)",
        i % 255,
    ),
    "updates_without_an_atomic": (r"data race in global memory\n.* argument 0", total, TWO_BLOCKS),
    "lacks_a_barrier_after_zeroing_a_histogram": ("variable bins.*\n  conflicts with the write", N // 32),
    "zeroes_a_sum_that_other_blocks_add_to": ("with the write.*\n.* different blocks", total, TWO_BLOCKS),
    "reads_a_sum_that_other_blocks_add_to": (
        "this read .*\n.* atomic .*\n.* different blocks",
        3 * (i == 0),
        TWO_BLOCKS | {"cooperative": True},
    ),
    "resets_a_sum_that_other_blocks_add_to": (
        "this write .*\n.* atomic .*\n.* different blocks",
        7 * (i == 0),
        TWO_BLOCKS | {"cooperative": True},
    ),
    "counts_in_shared_memory_without_an_atomic": ("data race in shared memory\n.* variable count", N),
    "two_blocks_write_one_place": ("different blocks", x, TWO_BLOCKS),
    "reads_another_blocks_result": ("different blocks", x[::-1], TWO_BLOCKS | {"cooperative": True}),
    "uses_an_atomic_of_too_narrow_a_scope": ("the scope of one", total, TWO_BLOCKS),
    "sums_in_the_last_block_without_a_fence": ("different blocks", x, {"grid": 4, "block": N // 4}),
    "waits_for_a_flag_without_an_acquire": ("different blocks", x[i % 128], TWO_BLOCKS),
    "syncs_the_wrong_named_barrier": ("data race in shared memory", x[i ^ 32]),
    "has_a_barrier_under_a_branch": ("divergent barrier", total),
    "has_a_barrier_in_each_branch": ("divergent barrier", x),
    "has_a_short_mask": ("wrong mask: the mask 0x0000ffff .* own lane, 16", x[i ^ 1]),
    "names_lanes_that_skip_the_shuffle": ("wrong mask: .* names lane 16", np.where(i % 32 < 16, x[i ^ 1], x)),
    "uses_a_shuffle_from_an_exited_lane": (
        r"thread \(19, 0, 0\).*\n.* a lane that has exited",
        (x + 1) * (i < 19),
    ),
    "waits_for_more_threads_than_there_are": ("deadlock: .* 256 of 288 threads", x),
    "adds_to_unwritten_shared_memory": ("uninitialised.*\n.* offset 1020 of the shared variable tile", N + 1),
    "gives_unwritten_shared_memory_as_a_result": ("uninitialised value is stored to offset 0", x[::-1]),
    "adds_to_an_unwritten_buffer": (
        r"uninitialised.*\n.* argument 2 .*, a buffer .*test_planted_bugs.py:",
        x,
    ),
    "counts_in_an_unwritten_histogram": ("uninitialised value is updated atomically", N // 8),
    "hides_a_nan_in_fmaxf": ("uninitialised value is stored", x),
    "hides_a_nan_by_a_factor_of_zero": ("uninitialised value is stored", x),
    "branches_on_an_unwritten_value": ("uninitialised value decides a branch", x),
    "indexes_by_an_unwritten_value": ("uninitialised value is used as an address", 1),
    "reads_an_unwritten_local_array": ("uninitialised.*\n.* local memory", i % 8 + 2),
    "passes_an_unwritten_value_through_a_call_and_shared_memory": (
        "uninitialised.*\n.* argument 2",
        2 * x[::-1],
    ),
    "never_waits_for_its_copy": ("asynchronous write.*\n  no wait", x[::-1]),
    "waits_for_one_copy_too_few": ("asynchronous write.*\n  no wait", x),
    "waits_after_the_barrier": ("asynchronous write", x[::-1]),
    "never_waits_for_its_bulk_copy": ("asynchronous write.*\n  no wait", x),
    "waits_at_the_wrong_mbarrier": ("asynchronous write.*\n  no wait", x),
    "expects_too_many_bytes": ("deadlock.* 1024 bytes fewer", x),
    "expects_too_few_bytes": ("deadlock.* 512 bytes more", x),
    "expects_too_many_arrivals": ("deadlock.* 1 of its 2 arrivals", x),
    "expects_too_few_arrivals": ("mbarrier", x),
    "waits_for_the_wrong_phase": ("mbarrier.* parity", 2 * x),
    "rewrites_a_tile_that_is_being_stored": ("asynchronous read.*\n  no wait", x),
    "divides_by_zero": ("division by zero", N // (i + 1)),
    "takes_a_remainder_by_zero": ("division by zero", (N << 32) % (i + 1)),
}
halves = np.where(i < 128, x + np.roll(x, 128), 0)
RIGHT = {
    "sums_in_the_last_block": (total, {"grid": N, "block": 1}),
    "reads_an_atomic_sum_in_the_last_block": (total, {"grid": 4, "block": N // 4}),
    "sums_in_the_last_thread": (total, TWO_BLOCKS),
    "acquires_by_a_load_whose_result_it_drops": (total, TWO_BLOCKS),
    "reads_a_counter_that_it_saw_complete": (3 * (i < 2), TWO_BLOCKS),
    "waits_for_a_later_block_and_clears_its_flag": (halves, TWO_BLOCKS),
    "hands_over_by_a_volatile_flag": (N,),
    "stores_one_value_from_every_thread": (3, TWO_BLOCKS),
    "writes_neighbouring_bytes": (i[::-1] + x[i ^ 1],),
    "returns_before_a_barrier": (np.where(i < 200, 200 - i, -1),),
    "leaves_a_loop_of_barriers_early": (total,),
    "produces_and_consumes_by_named_barriers": (halves,),
    "reduces_in_tiles": (x.reshape(-1, 8).sum(1).repeat(8),),
    "shuffles_from_absent_lanes": (x[:20].sum() * (i == 0),),
    "copies_padding": (halves,),
    "copies_a_struct_with_its_padding": (65 - i % 64,),
    "computes_on_half_of_a_pair": (x[::-1] + 1,),
    "multiplies_rows_of_padding": (x * (i < 128),),
    "chooses_between_two_arrays": (np.where(i % 2, x, x[::-1])[::-1],),
    "reuses_what_others_freed": (2 * x, TWO_BLOCKS),
    "follows_a_list": (x,),
}


@functools.cache
def marked_lines():
    marked = {}
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1):
        if name := re.match(r"KERNEL\((\w+)\)", line):
            lines = marked[name[1]] = []
        elif line.endswith("//!"):
            lines.append(number)
    return marked


@functools.cache
def compiled(file, planted, device):
    return pl.compile(SOURCE.with_name(file), defines={"PLANTED": int(planted)}, device=device)


def run(name, planted=False):
    file, launch = (SOURCE.name, KERNELS[name][2:]) if name in KERNELS else ("right.cu", RIGHT[name][1:])
    kernel, y = compiled(file, planted, pl.Device()).kernel(name), pl.zeros(N)
    kernel(y, pl.to_device(x), pl.empty(N), N, **{"grid": 1, "block": N} | dict(*launch))
    return y.numpy()


def test_every_kernel_is_listed_and_marked():
    assert [name for name, lines in marked_lines().items() if lines] == [*KERNELS]


@pytest.mark.parametrize("name", KERNELS)
def test_the_bug_is_reported_with_its_lines(sim, name):
    with pytest.raises(pl.CudaError, match=KERNELS[name][0]) as caught:
        run(name, planted=True)
    assert not caught.value.fatal
    assert str(caught.value).startswith(f"{name}: ")
    for line in marked_lines()[name]:
        assert re.search(rf"planted\.cu:{line}\b", str(caught.value))


@pytest.mark.parametrize("name", KERNELS)
def test_the_twin_is_right_and_clean(hopper, name):
    np.testing.assert_array_equal(run(name, planted=False), KERNELS[name][1])


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_that_looks_wrong_is_clean(hopper, name):
    np.testing.assert_array_equal(run(name), RIGHT[name][0])


@pytest.mark.parametrize(
    ("check", "name"),
    [
        ("bounds", "writes_into_another_buffer"),
        ("bounds", "runs_into_the_next_shared_array"),
        ("races", "updates_without_an_atomic"),
        ("uninitialized", "adds_to_an_unwritten_buffer"),
        ("barriers", "has_a_barrier_under_a_branch"),
        ("barriers", "uses_a_shuffle_from_an_exited_lane"),
        ("division", "divides_by_zero"),
    ],
)
def test_each_check_works_alone_and_can_be_turned_off(sim, check, name):
    others = dict.fromkeys({"bounds", "races", "uninitialized", "barriers", "division"} - {check}, False)
    with pl.sim.checks(**others):
        with pl.sim.checks(**{check: False}):
            run(name, planted=True)
        with pl.sim.suppress(check, name):
            run(name, planted=True)
        with pytest.raises(pl.CudaError, match=KERNELS[name][0]):
            run(name, planted=True)
    with pl.sim.checks(**{check: False}):
        run(name, planted=True)
