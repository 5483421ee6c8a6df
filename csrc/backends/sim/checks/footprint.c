#include "backends/sim/checks/footprint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_EXACT_RUNS = 1 << 15, MOST_UNMIXED_RUNS = 3 << 14, MOST_RUNS = 1 << 16 };

static bool append(sim_runs *runs, sim_run run) {
  if (runs->count == runs->capacity) {
    uint32_t capacity = runs->capacity ? 2 * runs->capacity : 4;
    sim_run *items = capacity <= MOST_RUNS ? realloc(runs->items, capacity * sizeof *items) : NULL;
    if (!items) return false;
    runs->items = items, runs->capacity = capacity;
  }
  runs->items[runs->count++] = run;
  return true;
}

typedef struct {
  const sim_launch *launch;
  sim_footprint *footprint;
} survey;

static bool extends_last(sim_runs *runs, const sim_run *next, uint64_t site_bits) {
  sim_run *last = &runs->items[runs->count - 1];
  if (last->start + last->size != next->start) return false;
  bool mixes = (last->stamp ^ next->stamp) & site_bits;
  if (mixes && (runs->count < MOST_UNMIXED_RUNS || (last->stamp | next->stamp) & SIM_STAMP_ATOMIC))
    return false;
  uint64_t cells = last->size >> last->cell_bits, step = cells == 1 ? next->stamp - last->stamp : last->step;
  bool is_exact = last->cell_bits == next->cell_bits && next->stamp == last->stamp + cells * step &&
                  (next->step == step || next->size >> next->cell_bits == 1);
  if (!is_exact && runs->count < MOST_EXACT_RUNS) return false;
  last->step = step, last->size += next->size, last->is_blurred |= !is_exact || mixes,
  last->is_mixed |= mixes;
  return true;
}

static void add_run(const survey *s, sim_runs *runs, sim_run run) {
  const sim_launch *launch = s->launch;
  uint64_t site_bits = (UINT64_C(1) << launch->stamps.thread_shift) - 1;
  if (runs->count && extends_last(runs, &run, site_bits)) return;
  if ((launch->workspace || launch->program->calls_system) && sim_region_at(run.start).is_scratch) return;
  uint32_t index = sim_stamp_site(&launch->stamps, run.stamp);
  const sim_site *site = &launch->program->sites[index];
  sim_footprint_site *copy = &s->footprint->sites[index];
  if (!copy->place) *copy = (sim_footprint_site){strdup(sim_place_of(launch, site->op).text), site->acquires};
  if (copy->place) append(runs, run);
}

static void survey_page(void *context, uint64_t address, const sim_page *page) {
  const survey *s = context;
  const uint8_t bits = (uint8_t)sim_cell_bits(page);
  const uint64_t site_bits = (UINT64_C(1) << s->launch->stamps.thread_shift) - 1;
  sim_series found[SIM_PAGE_BYTES];
  for (sim_plane plane = SIM_WRITES; plane <= SIM_READS; plane++) {
    for (const sim_series *each = found, *end = found + sim_list_series(page, plane, found); each < end;
         each++) {
      uint64_t length = each->step & site_bits ? 1 : each->count;  // a run has one site
      for (uint64_t i = 0; i < each->count; i += length) {
        add_run(s, &s->footprint->runs[plane == SIM_WRITES],
                (sim_run){address + ((each->first + i) << bits), length << bits, each->stamp + i * each->step,
                          each->step, bits});
      }
    }
  }
}

sim_footprint *sim_footprint_of_launch(const sim_launch *launch) {
  uint32_t count = launch->program->site_count;
  sim_footprint *self = calloc(1, sizeof *self + count * sizeof *self->sites);
  if (!self) return NULL;
  (void)snprintf(self->name, sizeof self->name, "%s", launch->name);
  self->shape = launch->shape, self->stamps = launch->stamps;
  self->sites = (sim_footprint_site *)(self + 1), self->site_count = count;
  sim_each_page(&launch->shadow, survey_page, &(survey){launch, self});
  return self;
}

static bool add_moved(void *context, uint64_t target, uint64_t source, uint64_t size) {
  sim_runs *runs = context;
  return append(&runs[true], (sim_run){target, size}) &&
         (!source || append(&runs[false], (sim_run){source, size}));
}

static int compare_starts(const void *left, const void *right) {
  const sim_run *a = left, *b = right;
  return (a->start > b->start) - (a->start < b->start);
}

sim_footprint *sim_footprint_of_move(const pl_move *move) {
  sim_footprint *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  (void)snprintf(self->name, sizeof self->name, move->source ? "a copy" : "a fill");
  sim_each_run_of(move, add_moved, self->runs);
  for (sim_runs *runs = self->runs; runs < self->runs + 2; runs++) {
    if (runs->count > 1) qsort(runs->items, runs->count, sizeof *runs->items, compare_starts);
  }
  return self;
}

void sim_footprint_free(sim_footprint *footprint) {
  for (uint32_t i = 0; i < footprint->site_count; i++) free(footprint->sites[i].place);
  free(footprint->runs[false].items);
  free(footprint->runs[true].items);
  free(footprint);
}
