#include "backends/sim/checks/footprint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const sim_launch *launch;
  sim_footprint *footprint;
  sim_span region;  // of the latest run
} survey;

static uint64_t site_bits_of(const sim_footprint *footprint) {
  return (UINT64_C(1) << footprint->stamps.thread_shift) - 1;
}

static void add_run(survey *s, sim_runs *runs, const sim_run *run) {
  const sim_launch *launch = s->launch;
  if ((launch->workspace || launch->program->calls_system) && !sim_span_holds(&s->region, run->start, 1))
    s->region = sim_region_at(run->start);
  if (s->region.is_scratch) return;
  uint32_t index = sim_stamp_site(&launch->stamps, run->stamp);
  const sim_site *site = &launch->program->sites[index];
  sim_footprint_site *copy = &s->footprint->sites[index];
  if (!copy->place) *copy = (sim_footprint_site){strdup(sim_place_of(launch, site->op).text), site->acquires};
  if (copy->place) sim_runs_add(runs, run, site_bits_of(s->footprint));
}

// One run for a packed page that is all plain accesses, which a list that mixes sites would join cell by
// cell.
static bool add_whole_page(survey *s, sim_runs *runs, uint64_t address, const sim_page *page,
                           sim_plane plane) {
  uint64_t first = 0, changes = 0, cells = 0;
  for (const sim_series *each = page->packed; each && each < page->packed + page->series_count; each++) {
    if (each->plane != plane) continue;
    if (!first) first = each->stamp;
    changes |= (each->stamp ^ first) | each->step, cells += each->count;
  }
  // A step in a stamp's lowest bits could carry into the atomic one.
  if (cells << sim_cell_bits(page) < SIM_PAGE_BYTES || (first & SIM_STAMP_ATOMIC) ||
      changes % (1 << SIM_STAMP_SITE_SHIFT))
    return false;
  add_run(s, runs,
          &(sim_run){address, SIM_PAGE_BYTES, first, .is_blurred = true,
                     .is_mixed = changes & site_bits_of(s->footprint)});
  return true;
}

static void survey_page(void *context, uint64_t address, const sim_page *page) {
  survey *s = context;
  const uint8_t bits = (uint8_t)sim_cell_bits(page);
  const uint64_t site_bits = site_bits_of(s->footprint);
  sim_series found[SIM_PAGE_BYTES];
  for (sim_plane plane = SIM_WRITES; plane <= SIM_READS; plane++) {
    sim_runs *runs = &s->footprint->runs[plane == SIM_WRITES];
    if (runs->count >= SIM_MOST_UNMIXED_RUNS && add_whole_page(s, runs, address, page, plane)) continue;
    for (const sim_series *each = found, *end = found + sim_list_series(page, plane, found); each < end;
         each++) {
      uint64_t length = each->step & site_bits ? 1 : each->count;  // a run has one site
      for (uint64_t i = 0; i < each->count; i += length) {
        add_run(s, runs,
                &(sim_run){address + ((each->first + i) << bits), length << bits,
                           each->stamp + i * each->step, each->step, bits});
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

static bool add_filled(void *runs, uint64_t target, uint64_t source, uint64_t size) {
  return sim_runs_add(runs, &(sim_run){target, size}, 0);
}

// A fill of the bytes on one side of the move. It goes upwards unless rows overlap, so that its runs join.
static pl_move rising_fill_of(const pl_move *move, bool writes) {
  pl_move fill = {writes ? move->target : move->source, .unit = move->unit};
  for (uint32_t i = 0; i < move->ndim; i++) {
    int64_t size = move->dims[i].size,
            stride = writes ? move->dims[i].target_stride : move->dims[i].source_stride;
    if (stride < 0) fill.target += (uint64_t)((size - 1) * stride), stride = -stride;
    if (!stride) size = 1, stride = INT64_MAX;
    uint32_t at = fill.ndim++;
    for (; at && fill.dims[at - 1].target_stride < stride; at--) fill.dims[at] = fill.dims[at - 1];
    fill.dims[at].size = size, fill.dims[at].target_stride = stride;
  }
  return fill;
}

static int compare_starts(const void *left, const void *right) {
  const sim_run *a = left, *b = right;
  return (a->start > b->start) - (a->start < b->start);
}

sim_footprint *sim_footprint_of_move(const pl_move *move) {
  sim_footprint *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  (void)snprintf(self->name, sizeof self->name, move->source ? "a copy" : "a fill");
  for (int writes = !move->source; writes < 2; writes++) {
    sim_runs *runs = &self->runs[writes];
    pl_move fill = rising_fill_of(move, writes);
    sim_each_run_of(&fill, add_filled, runs);
    if (runs->count > 1) qsort(runs->items, runs->count, sizeof *runs->items, compare_starts);
  }
  return self;
}

void sim_footprint_blur(sim_footprint *footprint) {
  sim_runs_blur(&footprint->runs[false], site_bits_of(footprint));
  sim_runs_blur(&footprint->runs[true], site_bits_of(footprint));
  footprint->is_blurred = true;
}

size_t sim_footprint_bytes(const sim_footprint *footprint) {
  return sim_runs_bytes(&footprint->runs[false]) + sim_runs_bytes(&footprint->runs[true]);
}

void sim_footprint_free(sim_footprint *footprint) {
  for (uint32_t i = 0; i < footprint->site_count; i++) free(footprint->sites[i].place);
  sim_runs_free(&footprint->runs[false]);
  sim_runs_free(&footprint->runs[true]);
  free(footprint);
}
