// Holds the scheduler's policy to a comparison of every pair of nodes, on seeded random groups.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/schedule/memo.h"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum { MOST_USES = 4 };

static pl_range_use uses[PL_LONGEST_GROUP][MOST_USES];
static pl_footprint footprints[PL_LONGEST_GROUP];
static pl_nodes needs[PL_LONGEST_GROUP];
static pl_schedule schedule;

static uint64_t below(uint64_t limit) {
  static uint64_t state;
  return pl_hash_mix(pl_hash_mix(0, ++state), 1) % limit;
}

static bool conflict(const pl_footprint *a, const pl_footprint *b) {
  bool found = a->is_barrier || b->is_barrier;
  for (const pl_range_use *x = a->uses; x < a->uses + a->use_count; x++) {
    for (const pl_range_use *y = b->uses; y < b->uses + b->use_count; y++)
      found |= x->start < y->end && y->start < x->end && (x->written || y->written);
  }
  return found;
}

// What the edges alone put before each node, which is all that a back end sees.
static void follow_edges(size_t count, pl_nodes *before) {
  for (size_t node = 0; node < count; node++) {
    before[node] = (pl_nodes){0};
    for (size_t lane = 0; lane < PL_MOST_LANES; lane++) {
      int earlier = schedule.placements[node].after[lane];
      if (earlier == PL_NO_NODE) continue;
      CHECK((size_t)earlier < node && schedule.placements[earlier].lane == lane);
      pl_nodes_add(&before[node], (size_t)earlier);
      for (size_t word = 0; word < PL_COUNT(before->words); word++)
        before[node].words[word] |= before[earlier].words[word];
    }
  }
}

static void check_schedule(size_t count) {
  pl_nodes before[PL_LONGEST_GROUP];
  follow_edges(count, before);
  CHECK(memcmp(before, schedule.before, count * sizeof *before) == 0);
  CHECK(pl_edges_cover(before, needs, count));
  size_t lanes = 0;
  for (size_t node = 0; node < count; node++) {
    const pl_placement *placement = &schedule.placements[node];
    CHECK(placement->overlaps == footprints[node].can_overlap);
    CHECK(placement->lane <= lanes && (int)node <= schedule.ends[placement->lane]);
    lanes += placement->lane == lanes;
    for (size_t earlier = 0; earlier < node; earlier++) {
      if (conflict(&footprints[earlier], &footprints[node]) ||
          schedule.placements[earlier].lane == placement->lane)
        CHECK(pl_nodes_have(&before[node], earlier));
    }
  }
  CHECK(lanes == schedule.lane_count && lanes <= PL_MOST_LANES);
}

// Some ranges overlap others in part, as where a pool has carved the same memory up anew.
static void random_groups(void) {
  for (int round = 0; round < 1500; round++) {
    size_t count = 1 + below(round % 8 ? 70 : PL_LONGEST_GROUP), blocks = 1 + below(round % 3 ? 24 : 600);
    uint64_t calm = round % 2 ? 30 : 3000;
    for (size_t node = 0; node < count; node++) {
      footprints[node] =
          (pl_footprint){uses[node], (uint16_t)below(MOST_USES + 1), !below(calm), below(4) > 0};
      for (size_t i = 0; i < MOST_USES; i++) {
        uintptr_t start = 4096 * (1 + below(blocks)) + (below(calm) ? 0 : 2048);
        uses[node][i] =
            (pl_range_use){start, start + (below(calm) ? 4096 : 2048 * (1 + below(5))), !below(3)};
      }
    }
    pl_find_dependencies(footprints, count, needs);
    pl_schedule_branches(&schedule, footprints, needs, count);
    check_schedule(count);
    CHECK(pl_is_chain(needs, count) == (schedule.lane_count == 1));
    pl_schedule_line(&schedule, footprints, count);
    check_schedule(count);
  }
}

// Each reads one range that all share, and updates one of its own.
static void interleave(size_t sequences, size_t count) {
  for (size_t node = 0; node < count; node++) {
    uses[node][0] = (pl_range_use){256, 512, false};
    uses[node][1] = (pl_range_use){512 + 256 * (node % sequences), 768 + 256 * (node % sequences), true};
    footprints[node] = (pl_footprint){uses[node], 2, false, true};
  }
  pl_find_dependencies(footprints, count, needs);
  pl_schedule_branches(&schedule, footprints, needs, count);
  check_schedule(count);
}

static void independent_sequences(void) {
  interleave(8, 64);
  CHECK(schedule.lane_count == 8 && pl_schedule_depth(&schedule) == 8 && pl_schedule_gains(&schedule, 0));
  interleave(64, 64);
  CHECK(schedule.lane_count == PL_MOST_LANES && pl_schedule_depth(&schedule) == 8);
  interleave(8, 8);
  CHECK(!pl_schedule_gains(&schedule, 0) && pl_schedule_gains(&schedule, 50000));
}

static void covering(void) {
  interleave(4, 64);
  pl_schedule four = schedule;
  interleave(8, 64);
  CHECK(pl_edges_cover(four.before, schedule.before, 64) &&
        !pl_edges_cover(schedule.before, four.before, 64));
  CHECK(four.edges_hash != schedule.edges_hash);
}

static bool are_equal(const pl_schedule *a, const pl_schedule *b) {
  bool equal = a->count == b->count && memcmp(a->before, b->before, a->count * sizeof *a->before) == 0;
  for (size_t node = 0; equal && node < a->count; node++)
    equal = a->placements[node].overlaps == b->placements[node].overlaps;
  return equal;
}

// Changes one thing at a time, or nothing.
static void kept_schedules(void) {
  static pl_schedule_memo kept, fresh;
  for (int round = 0; round < 3000; round++) {
    size_t count = below(2) ? 8 : 64, node = below(count);
    pl_schedule_terms terms = {true, true, 0};
    interleave(8, count);
    pl_schedule_group(&kept, footprints, count, terms);
    unsigned change = (unsigned)below(11);
    uses[node][0].written ^= change == 0;
    uses[node][1].start -= change == 1 ? 256 : 0;
    uses[node][1].end += change == 2 ? 256 : 0;
    footprints[node].use_count -= change == 3;
    footprints[node].is_barrier ^= change == 4;
    footprints[node].can_overlap ^= change == 5;
    count -= change == 6;
    terms = (pl_schedule_terms){change != 7, change != 8, change == 9 ? 50000 : 0};
    fresh.schedule.count = 0;
    CHECK(are_equal(pl_schedule_group(&kept, footprints, count, terms),
                    pl_schedule_group(&fresh, footprints, count, terms)));
  }
}

int main(void) {
  random_groups();
  independent_sequences();
  covering();
  kept_schedules();
  return 0;
}
