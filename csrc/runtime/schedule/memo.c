#include "runtime/schedule/memo.h"

static bool are_alike(const pl_footprint *a, const pl_footprint *b) {
  if (a->use_count != b->use_count || a->is_barrier != b->is_barrier || a->can_overlap != b->can_overlap)
    return false;
  for (const pl_range_use *x = a->uses, *y = b->uses; x < a->uses + a->use_count; x++, y++) {
    if (x->start != y->start || x->end != y->end || x->written != y->written) return false;
  }
  return true;
}

static bool is_for(const pl_schedule_memo *memo, const pl_footprint *footprints, size_t count,
                   pl_schedule_terms terms) {
  if (memo->schedule.count != count || memo->terms.may_branch != terms.may_branch ||
      memo->terms.weighs_costs != terms.weighs_costs || memo->terms.kernel_ns != terms.kernel_ns)
    return false;
  size_t node = 0;
  while (node < count && are_alike(&memo->footprints[node], &footprints[node])) node++;
  return node == count;
}

static void choose(pl_schedule *schedule, const pl_footprint *footprints, size_t count,
                   pl_schedule_terms terms) {
  if (terms.may_branch && count > 1) {
    pl_nodes needs[PL_LONGEST_GROUP];
    pl_find_dependencies(footprints, count, needs);
    if (!pl_is_chain(needs, count)) {
      pl_schedule_branches(schedule, footprints, needs, count);
      if (!terms.weighs_costs || pl_schedule_gains(schedule, terms.kernel_ns)) return;
    }
  }
  pl_schedule_line(schedule, footprints, count);
}

const pl_schedule *pl_schedule_group(pl_schedule_memo *memo, const pl_footprint *footprints, size_t count,
                                     pl_schedule_terms terms) {
  if (is_for(memo, footprints, count, terms)) return &memo->schedule;
  choose(&memo->schedule, footprints, count, terms);
  memo->terms = terms;
  pl_range_use *kept = memo->ranges;
  for (size_t node = 0; node < count; node++) {
    memo->footprints[node] = footprints[node];
    memo->footprints[node].uses = kept;
    for (size_t i = 0; i < footprints[node].use_count; i++) *kept++ = footprints[node].uses[i];
  }
  return &memo->schedule;
}
