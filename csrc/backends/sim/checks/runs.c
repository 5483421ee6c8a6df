#include "backends/sim/checks/runs.h"

#include <stdlib.h>

enum { WORD_BITS = 64, MASK_BYTES = SIM_PAGE_BYTES / 8 };

static uint64_t end_of(const sim_run *run) { return run->start + run->size; }

static uint64_t *word_at(const sim_run *run, uint64_t address) {
  return &run->mask[address % SIM_PAGE_BYTES / WORD_BITS];
}

static uint64_t next_word(uint64_t address) { return (address | (WORD_BITS - 1)) + 1; }

// Those in the word of `start`.
static uint64_t bits_between(uint64_t start, uint64_t end) {
  return UINT64_MAX << start % WORD_BITS &
         (end < next_word(start) ? ~(UINT64_MAX << end % WORD_BITS) : UINT64_MAX);
}

static void mark(const sim_run *run, uint64_t start, uint64_t end) {
  for (; start < end; start = next_word(start)) *word_at(run, start) |= bits_between(start, end);
}

static bool bridge(sim_runs *runs, sim_run *last, const sim_run *next) {
  if (next->start < end_of(last) || (last->start ^ (end_of(next) - 1)) >= SIM_PAGE_BYTES) return false;
  if (!last->mask) {
    if (!(last->mask = calloc(1, MASK_BYTES))) return false;
    runs->masks++;
    mark(last, last->start, end_of(last));
  }
  mark(last, next->start, end_of(next));
  return true;
}

// As a list of `length` does.
static bool joins_last(sim_runs *runs, const sim_run *next, uint64_t site_bits, uint32_t length) {
  if (!runs->count || next->mask) return false;
  sim_run *last = &runs->items[runs->count - 1];
  bool mixes = (last->stamp ^ next->stamp) & site_bits, is_dense = !last->mask && end_of(last) == next->start;
  if (mixes && (length < SIM_MOST_UNMIXED_RUNS || (last->stamp | next->stamp) & SIM_STAMP_ATOMIC))
    return false;
  uint64_t cells = last->size >> last->cell_bits, step = cells == 1 ? next->stamp - last->stamp : last->step;
  bool is_exact = is_dense && last->cell_bits == next->cell_bits &&
                  next->stamp == last->stamp + cells * step &&
                  (next->step == step || next->size >> next->cell_bits == 1);
  if ((!is_exact && length < SIM_MOST_EXACT_RUNS) || (!is_dense && !bridge(runs, last, next))) return false;
  last->step = step, last->size = end_of(next) - last->start;
  last->is_mixed |= mixes || next->is_mixed;
  last->is_blurred |= !is_exact || mixes || next->is_blurred;
  return true;
}

static bool resize(sim_runs *runs, uint32_t capacity) {
  sim_run *items = capacity <= SIM_MOST_RUNS ? realloc(runs->items, capacity * sizeof *items) : NULL;
  if (items) runs->items = items, runs->capacity = capacity;
  return items;
}

bool sim_runs_add(sim_runs *runs, const sim_run *run, uint64_t site_bits) {
  if (joins_last(runs, run, site_bits, runs->count)) return true;
  if (runs->count == runs->capacity && !resize(runs, runs->capacity ? 2 * runs->capacity : 4)) return false;
  runs->items[runs->count++] = *run;
  return true;
}

void sim_runs_blur(sim_runs *runs, uint64_t site_bits) {
  uint32_t count = runs->count;
  runs->count = 0;
  for (uint32_t i = 0; i < count; i++) {
    if (!joins_last(runs, &runs->items[i], site_bits, SIM_MOST_RUNS))
      runs->items[runs->count++] = runs->items[i];
  }
  if (runs->count) resize(runs, runs->count);
}

size_t sim_runs_bytes(const sim_runs *runs) {
  return runs->capacity * sizeof *runs->items + (size_t)runs->masks * MASK_BYTES;
}

void sim_runs_free(sim_runs *runs) {
  for (uint32_t i = 0; runs->masks && i < runs->count; i++) free(runs->items[i].mask);
  free(runs->items);
}

uint64_t sim_common_byte(const sim_run *a, const sim_run *b) {
  uint64_t start = a->start > b->start ? a->start : b->start,
           end = end_of(a) < end_of(b) ? end_of(a) : end_of(b);
  for (; start < end; start = next_word(start)) {
    uint64_t bits = bits_between(start, end);
    if (a->mask) bits &= *word_at(a, start);
    if (b->mask) bits &= *word_at(b, start);
    if (bits) return next_word(start) - WORD_BITS + (uint64_t)__builtin_ctzll(bits);
  }
  return 0;
}
