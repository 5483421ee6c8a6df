"""Each kernel has one bug if PLANTED. Its report must name the lines that end in `# !`.

All take 256 floats in x, and leave their results in y. `raw` is 256 floats that nothing has written.
"""

import triton
import triton.language as tl


@triton.jit
def lacks_a_mask_on_a_store(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 512)
    tl.store(y + at, 1.0, None if PLANTED else at < n)  # !


@triton.jit
def has_a_mask_that_is_one_too_long(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 512)
    values = tl.load(x + at, at < n + PLANTED, 0.0)  # !
    tl.store(y, tl.sum(values))


@triton.jit
def reads_before_the_start(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 256)
    tl.store(y + at, tl.load(x + at - 1, at >= 1 - PLANTED, 0.0))  # !


@triton.jit
def writes_into_another_tensor(y, x, raw, n, PLANTED: tl.constexpr):
    tl.store(raw.to(tl.pointer_type(tl.int64)), (x.to(tl.int64) - y.to(tl.int64)) // 4 * PLANTED)
    tl.debug_barrier()
    apart = tl.load(raw.to(tl.pointer_type(tl.int64)), volatile=True)
    tl.store(y + apart + tl.arange(0, 256), 1.0)  # !


@triton.jit
def overflows_an_index(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 256)
    scaled = (at if PLANTED else at.to(tl.int64)) * (n << 16)
    tl.store(y + at, tl.load(x + (scaled >> 24)))  # !


@triton.jit
def promises_a_false_alignment(y, x, raw, n, PLANTED: tl.constexpr):
    start = n - 255
    if PLANTED:
        start = tl.multiple_of(start, 16)
    at = tl.arange(0, 512)
    tl.store(y + at, tl.load(x + start + at, at < n - 16), at < n - 16)  # !


@triton.jit
def updates_without_an_atomic(y, x, raw, n, PLANTED: tl.constexpr):
    total = tl.sum(tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128)))
    if PLANTED:
        tl.store(y, tl.load(y) + total)  # !
    else:
        tl.atomic_add(y, total)


@triton.jit
def two_programs_write_one_place(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(y + (at % 128 if PLANTED else at), tl.load(x + at))  # !


@triton.jit
def reads_back_without_a_barrier(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 256)
    tl.store(raw + at, tl.load(x + at))  # !
    if not PLANTED:
        tl.debug_barrier()
    tl.store(y + at, tl.load(raw + 255 - at))  # !


@triton.jit
def shifts_in_place(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 256)
    values = tl.load(x + at + 1, at < n - 1, 0.0)  # !
    tl.store((x if PLANTED else y) + at, values, at < n)  # !


@triton.jit
def hands_out_a_counter_that_it_updates(y, x, raw, n, PLANTED: tl.constexpr):
    count = tl.load(x)  # !
    if not PLANTED:
        tl.debug_barrier()
    tl.store(x, count + 1)  # !
    tl.store(y + tl.arange(0, 256), count)  # !


@triton.jit
def appends_at_a_position_that_it_updates(y, x, raw, n, PLANTED: tl.constexpr):
    position = tl.load(x)  # !
    if not PLANTED:
        tl.debug_barrier()
    tl.store(x, position + 1)  # !
    tl.store(y + position.to(tl.int32) + tl.arange(0, 128), 1.0)  # !


@triton.jit
def signals_without_a_release(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(raw + tl.program_id(0) * 128 + at, tl.load(x + tl.program_id(0) * 128 + at))  # !
    tl.debug_barrier()
    if tl.atomic_add(y + 255, 1.0, sem="acquire" if PLANTED else "acq_rel") == 1.0:
        tl.store(y + at, tl.load(raw + at) + tl.load(raw + 128 + at))  # !


@triton.jit
def counts_without_an_acquire(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(raw + tl.program_id(0) * 128 + at, tl.load(x + tl.program_id(0) * 128 + at))  # !
    tl.debug_barrier()
    if tl.atomic_add(y + 255, 1.0, sem="release" if PLANTED else "acq_rel") == 1.0:
        tl.store(y + at, tl.load(raw + at) + tl.load(raw + 128 + at))  # !


@triton.jit
def adds_to_an_unwritten_buffer(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 256)
    tl.store(y + at, tl.load((raw if PLANTED else x) + at) + 1)  # !


@triton.jit
def hides_a_nan_in_a_maximum(y, x, raw, n, PLANTED: tl.constexpr):
    values = tl.load((raw if PLANTED else x) + tl.arange(0, 256))  # !
    tl.store(y, tl.max(values))  # !


@triton.jit
def multiplies_padding_by_zero(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    padding = tl.load((raw if PLANTED else x) + at)  # !
    tl.store(y + at, tl.dot(padding.to(tl.float16), (tl.load(x + at) * (n - 256)).to(tl.float16)) + 1)  # !


@triton.jit
def divides_by_zero(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 256)
    tl.store(y + at, n // (at + 1 - PLANTED))  # !


# These have no bug to plant.


@triton.jit
def updates_a_small_block_in_place(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(y + at, tl.load(y + at) + tl.load(x + at))


@triton.jit
def updates_a_scalar_in_place(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.program_id(0)
    tl.store(y + at, tl.load(y + at) + tl.load(x + at))


@triton.jit
def uses_spare_copies_for_nothing(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.program_id(0)
    value = tl.load(x + at)
    tl.store(x + at, value - 1)
    if value > 0:
        tl.store(y + value.to(tl.int32) - 1, value)
        tl.atomic_add(y + at, value, sem="relaxed")


@triton.jit
def sums_a_small_block_that_it_updates(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 16)
    values = tl.load(x + at)
    tl.store(x + at, values * 2)
    tl.store(y + at, values + tl.sum(values))


@triton.jit
def divides_by_zero_outside_its_mask(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 512)
    tl.store(y + at, n // tl.load(x + at, at < n, 0.0).to(tl.int32), at < n)


@triton.jit
def multiplies_rows_of_padding(y, x, raw, n, PLANTED: tl.constexpr):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 16)[None, :]
    left = tl.load(tl.where(rows < 16, x, raw) + rows % 16 * 16 + columns).to(tl.float16)
    identity = (tl.arange(0, 16)[:, None] == columns).to(tl.float16)
    tl.store(y + rows * 16 + columns, tl.dot(left, identity), rows < 16)


@triton.jit
def takes_turns_at_a_lock(y, x, raw, n, PLANTED: tl.constexpr):
    at, lock = tl.arange(0, 128), (y + 255).to(tl.pointer_type(tl.int32))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(y + at, tl.load(y + at) + tl.load(x + tl.program_id(0) * 128 + at))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def scans_sorts_and_counts(y, x, raw, n, PLANTED: tl.constexpr):
    at = tl.arange(0, 256)
    values = tl.sort(tl.load(x + at), descending=True)
    tl.store(y + at, tl.cumsum(tl.flip(values, 0)) + tl.histogram(values.to(tl.int32) - 1, 256))
