// Chooses a group's schedule. A loop gives the same footprints again and again, so the latest choice is kept.
#pragma once

#include "runtime/schedule/policy.h"

enum { PL_GROUP_RANGES = 2048 };

// All that decides a schedule, beside the footprints.
typedef struct {
  bool may_branch;
  bool weighs_costs;   // else it takes every branch
  uint64_t kernel_ns;  // as for pl_schedule_gains
} pl_schedule_terms;

// All zeros is none.
typedef struct {
  pl_schedule schedule;
  pl_schedule_terms terms;
  pl_footprint footprints[PL_LONGEST_GROUP];
  pl_range_use ranges[PL_GROUP_RANGES];
} pl_schedule_memo;

// The footprints have at most PL_GROUP_RANGES uses together. The result lasts until the next call.
const pl_schedule *pl_schedule_group(pl_schedule_memo *memo, const pl_footprint *footprints, size_t count,
                                     pl_schedule_terms terms);
