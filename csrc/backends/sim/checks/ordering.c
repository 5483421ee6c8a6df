#include "backends/sim/checks/ordering.h"

#include <stdlib.h>

#include "backends/sim/fault.h"
#include "backends/sim/lanes.h"

static _Noreturn void lack_memory(sim_warp *warp) {
  sim_fault(warp, 0, SIM_OUT_OF_MEMORY, "the process has no memory for checking races");
}

static struct sim_signal *slot_of(const sim_signals *signals, const void *place) {
  size_t i = pl_hash_mix(0, (uintptr_t)place);
  for (;; i++) {
    struct sim_signal *slot = &signals->items[i & (signals->capacity - 1)];
    if (!slot->place || slot->place == place) return slot;
  }
}

static const struct sim_signal *find_signal(const sim_signals *signals, const void *place) {
  static const struct sim_signal none;
  return signals->count ? slot_of(signals, place) : &none;
}

static struct sim_signal *make_signal(sim_warp *warp, sim_signals *signals, const void *place) {
  if (2 * signals->count >= signals->capacity) {
    sim_signals grown = {.count = signals->count, .capacity = signals->capacity ? 2 * signals->capacity : 16};
    if (!(grown.items = calloc(grown.capacity, sizeof *grown.items))) lack_memory(warp);
    for (size_t i = 0; i < signals->capacity; i++) {
      if (signals->items[i].place) *slot_of(&grown, signals->items[i].place) = signals->items[i];
    }
    free(signals->items);
    *signals = grown;
  }
  struct sim_signal *slot = slot_of(signals, place);
  signals->count += !slot->place;
  slot->place = place;
  return slot;
}

void sim_signals_clear(sim_signals *signals) {
  for (size_t i = 0; i < signals->capacity; i++) {
    pl_cpu_clock_clear(&signals->items[i].released);
    pl_cpu_clock_clear(&signals->items[i].completed);
  }
  free(signals->items);
  *signals = (sim_signals){0};
}

static void forget_groups(sim_warp_order *order) {
  while (order->group_count) pl_cpu_clock_clear(&order->groups[--order->group_count].known);
}

void sim_order_reset(sim_cluster *cluster) {
  for (sim_warp *warp = cluster->warps; warp < cluster->warps + cluster->warp_count; warp++) {
    forget_groups(&warp->order);
    pl_cpu_clock_clear(&warp->order.known);
    warp->order.synced_at = 0, warp->order.last_meeting = warp->order.cleared_count = 0;
    for (int i = 0; i < SIM_COMMIT_KINDS; i++) warp->order.commits[i].count = 0;
  }
  for (sim_block *block = cluster->blocks; block < cluster->blocks + cluster->launch->cluster_blocks;
       block++) {
    for (int i = 0; i < SIM_BARRIERS; i++) pl_cpu_clock_clear(&block->barriers[i].known);
    pl_cpu_clock_clear(&block->order.fenced);
    pl_cpu_clock_clear(&block->order.fenced_for_grid);
    pl_cpu_clock_clear(&block->order.awaiting_fence);
    free(block->order.channels);
    block->order =
        (sim_block_order){(cluster->number * cluster->launch->cluster_blocks + block->rank) * SIM_BLOCK_KEYS};
  }
  pl_cpu_clock_clear(&cluster->arriving);
  pl_cpu_clock_clear(&cluster->passed);
  pl_cpu_clock_clear(&cluster->scratch_clock);
  sim_signals_clear(&cluster->signals);
  cluster->now = 1;
}

uint64_t sim_known_time(const sim_warp *warp, unsigned lane, uint64_t key, pl_cpu_range *common) {
  const sim_warp_order *order = &warp->order;
  if (key < common->first || key > common->last) *common = pl_cpu_clock_find(order->known, key);
  for (uint32_t i = 0; i < order->group_count; i++) {
    if (!(order->groups[i].lanes >> lane & 1)) continue;
    uint64_t time = pl_cpu_clock_find(order->groups[i].known, key).time;
    if (time > common->time) return time;
  }
  return common->time;
}

// The time that is ending. At the last that a stamp can hold it stands still, and races go unseen.
static uint32_t tick(sim_cluster *cluster) {
  uint32_t ending = cluster->now;
  cluster->now += ending < cluster->launch->stamps.last_time;
  return ending;
}

static void learn(sim_warp *warp, sim_mask lanes, pl_cpu_clock *clock) {
  sim_warp_order *order = &warp->order;
  if (!clock) return;
  order->last_meeting = 0;
  if (!(warp->alive & ~lanes)) {
    pl_cpu_clock_join(&order->known, clock);
    return;
  }
  for (uint32_t i = 0, count = order->group_count; i < count; i++) {
    uint32_t part = i;
    sim_mask both = order->groups[i].lanes & lanes;
    if (!both) continue;
    if (both != order->groups[i].lanes) {
      order->groups[i].lanes &= ~both;
      order->groups[part = order->group_count++].lanes = both;
      pl_cpu_clock_set(&order->groups[part].known, order->groups[i].known);
    }
    pl_cpu_clock_join(&order->groups[part].known, clock);
    lanes &= ~both;
  }
  if (!lanes) return;
  order->groups[order->group_count].lanes = lanes;
  pl_cpu_clock_set(&order->groups[order->group_count++].known, clock);
}

static void add_known(const sim_warp *warp, sim_mask lanes, pl_cpu_clock **clock) {
  pl_cpu_clock_join(clock, warp->order.known);
  for (uint32_t i = 0; i < warp->order.group_count; i++) {
    if (warp->order.groups[i].lanes & lanes) pl_cpu_clock_join(clock, warp->order.groups[i].known);
  }
}

// Appends a range for each run of the warp's lanes: `time` for those of the mask, and `otherwise` for the
// rest.
static uint32_t list_lanes(const sim_warp *warp, sim_agent agent, sim_mask lanes, uint32_t time,
                           uint32_t otherwise, pl_cpu_range *ranges) {
  uint64_t first = sim_key_of(warp->block, agent, warp->index * SIM_LANES);
  uint32_t count = 0, start = 0;
  SIM_EACH_ACTIVE(last, (lanes ^ lanes >> 1) | 1u << (SIM_LANES - 1)) {
    ranges[count++] = (pl_cpu_range){first + start, first + last, lanes >> last & 1 ? time : otherwise};
    start = last + 1;
  }
  return count;
}

static void add_agent(const sim_warp *warp, sim_agent agent, sim_mask lanes, uint32_t time,
                      pl_cpu_clock **clock) {
  pl_cpu_range ranges[SIM_LANES];
  pl_cpu_clock_add(clock, ranges, list_lanes(warp, agent, lanes, time, 0, ranges));
}

// All that precedes the lanes. Those that run one instruction together count as one.
static void add_past(sim_warp *warp, sim_mask lanes, pl_cpu_clock **clock) {
  pl_cpu_range ranges[SIM_LANES + 2];
  uint64_t block = warp->block->order.first_key, own = block + (uint64_t)warp->index * SIM_LANES,
           last = block + (1 << SIM_THREAD_BITS) - 1;
  uint32_t settled = warp->block->order.synced_at, count = 0;
  if (own > block) ranges[count++] = (pl_cpu_range){block, own - 1, settled};
  count += list_lanes(warp, SIM_BY_THREAD, warp->alive & ~lanes ? lanes : SIM_ALL_LANES, tick(warp->cluster),
                      warp->order.synced_at > settled ? warp->order.synced_at : settled, ranges + count);
  if (own + SIM_LANES <= last) ranges[count++] = (pl_cpu_range){own + SIM_LANES, last, settled};
  add_known(warp, lanes, clock);
  pl_cpu_clock_add(clock, ranges, count);
}

// An empty clock that the cluster owns, so that a fault leaks nothing.
static pl_cpu_clock **scratch(sim_warp *warp) {
  pl_cpu_clock_clear(&warp->cluster->scratch_clock);
  return &warp->cluster->scratch_clock;
}

void sim_order_lanes(sim_warp *warp, const sim_op *op, sim_mask lanes) {
  sim_warp_order *order = &warp->order;
  if (!sim_keeps_order(warp)) return;
  const uint32_t *members = op->flags & SIM_MEMBERS ? sim_read32(warp, op, op->operand_count - 1) : NULL;
  sim_mask first = members ? members[__builtin_ctz(lanes)] & lanes : lanes;
  if (!(warp->alive & ~first)) {
    if (order->group_count) add_known(warp, first, &order->known);
    forget_groups(order);
    order->synced_at = tick(warp->cluster);
    return;
  }
  uint64_t meeting = (uint64_t)first << 32 | lanes;
  if (meeting == order->last_meeting) return;
  for (sim_mask rest = lanes, group; rest; rest &= ~group) {
    group = members ? (members[__builtin_ctz(rest)] | (rest & -rest)) & lanes : lanes;
    pl_cpu_clock **past = scratch(warp);
    add_past(warp, group, past);
    learn(warp, group, *past);
  }
  order->last_meeting = meeting;
}

void sim_order_arrive(sim_warp *warp, pl_cpu_clock **barrier, bool is_for_all) {
  if (!sim_keeps_order(warp)) return;
  is_for_all ? add_known(warp, SIM_ALL_LANES, barrier) : add_past(warp, SIM_ALL_LANES, barrier);
}

void sim_order_pass(sim_warp *warp, pl_cpu_clock *barrier) { learn(warp, SIM_ALL_LANES, barrier); }

void sim_order_block(sim_cluster *cluster, sim_block *block) { block->order.synced_at = tick(cluster); }

// Later barriers do not wait for the warp, as if it had arrived at them all.
void sim_order_exit(sim_warp *warp) {
  sim_order_arrive(warp, &warp->block->barriers[0].known, true);
  if (warp->cluster->launch->has_clusters) sim_order_arrive(warp, &warp->cluster->arriving, false);
}

void sim_order_finish_acquire(sim_warp *warp, sim_mask lanes) {
  learn(warp, lanes, warp->block->order.awaiting_fence);
}

void sim_order_fence(sim_warp *warp, sim_mask lanes, bool is_for_grid) {
  if (!sim_keeps_order(warp) || !warp->cluster->launch->program->acquires) return;
  sim_block_order *block = &warp->block->order;
  sim_order_finish_acquire(warp, lanes);
  pl_cpu_clock **past = scratch(warp);
  add_past(warp, lanes, past);
  pl_cpu_clock_join(&block->fenced, *past);
  if (is_for_grid) pl_cpu_clock_join(&block->fenced_for_grid, *past);
}

// The launch's signals are only used with the turn, which an atomic access to global memory has.
void sim_order_acquire(sim_warp *warp, char *const *places, sim_mask lanes, bool is_global) {
  sim_cluster *cluster = warp->cluster;
  pl_cpu_clock **received = scratch(warp), *seen = NULL;
  SIM_EACH_ACTIVE(lane, lanes) {
    pl_cpu_clock *near = find_signal(&cluster->signals, places[lane])->released;
    pl_cpu_clock *far = is_global ? find_signal(&cluster->launch->signals, places[lane])->released : NULL;
    if ((far ? far : near) == seen) continue;
    seen = far ? far : near;
    pl_cpu_clock_join(received, near);
    pl_cpu_clock_join(received, far);
  }
  if (is_global && sim_site_of(warp)->needs_fence) {
    pl_cpu_clock_join(&warp->block->order.awaiting_fence, *received);
  } else {
    learn(warp, lanes, *received);
  }
}

static void publish(sim_warp *warp, sim_signals *signals, char *const *places, sim_mask lanes,
                    pl_cpu_clock *clock) {
  if (!clock) return;
  const struct sim_signal *previous = NULL;
  pl_cpu_clock *before = NULL, *after = NULL;  // neighbours nearly always have the same
  SIM_EACH_ACTIVE(lane, lanes) {
    if (previous && previous->place == places[lane]) continue;
    struct sim_signal *signal = make_signal(warp, signals, places[lane]);
    if (previous && signal->released == before) {
      pl_cpu_clock_set(&signal->released, after);
    } else {
      pl_cpu_clock_set(&before, signal->released);
      pl_cpu_clock_join(&signal->released, clock);
      after = signal->released;
    }
    previous = signal;
  }
  pl_cpu_clock_clear(&before);
}

bool sim_order_release(sim_warp *warp, char *const *places, sim_mask lanes, bool is_global) {
  const sim_site *site = sim_site_of(warp);
  sim_block_order *block = &warp->block->order;
  pl_cpu_clock **past = scratch(warp);
  // A multiprocessor keeps its accesses to shared memory in order, and old code relies on that.
  bool releases = site->releases || (site->is_volatile && !is_global);
  if (releases) add_past(warp, lanes, past);
  if (is_global && site->scope == SIM_SCOPE_GRID) {
    publish(warp, &warp->cluster->launch->signals, places, lanes, *past ? *past : block->fenced_for_grid);
    if (block->fenced == block->fenced_for_grid) return *past || block->fenced;
  }
  pl_cpu_clock_join(past, block->fenced);
  publish(warp, &warp->cluster->signals, places, lanes, *past);
  return *past;
}

void sim_order_reuse(sim_warp *warp, unsigned lane, bool frees) {
  if (!sim_keeps_order(warp)) return;
  sim_signals *signals = &warp->cluster->launch->signals;
  pl_cpu_clock **freed = &make_signal(warp, signals, signals)->released;
  frees ? add_past(warp, 1u << lane, freed) : learn(warp, 1u << lane, *freed);
}

void sim_order_commit(sim_warp *warp, sim_agent agent, sim_mask lanes) {
  if (!sim_keeps_order(warp)) return;
  sim_commits *commits = &warp->order.commits[agent];
  uint32_t slot = commits->count++ % SIM_COMMITS;
  commits->latest[slot].lanes = lanes, commits->latest[slot].time = tick(warp->cluster);
}

// When the first of the lanes committed the group before its `pending` latest. Keeps the lanes that did
// alike.
static uint32_t time_of_group(const sim_commits *commits, sim_mask *lanes, uint32_t pending) {
  uint32_t time = 0;
  sim_mask first = *lanes & -*lanes;
  for (uint32_t age = 1; age <= commits->count; age++) {
    if (age > SIM_COMMITS) return time;
    sim_mask committed = commits->latest[(commits->count - age) % SIM_COMMITS].lanes;
    time = commits->latest[(commits->count - age) % SIM_COMMITS].time;
    *lanes &= committed & first ? committed : ~committed;
    if ((committed & first) && !pending--) return time;
  }
  return 0;
}

void sim_order_wait(sim_warp *warp, sim_agent agent, sim_mask lanes, uint32_t pending) {
  if (!sim_keeps_order(warp)) return;
  const sim_commits *commits = &warp->order.commits[agent == SIM_BY_BULK_WRITE ? SIM_BY_BULK_READ : agent];
  for (sim_mask alike; (alike = lanes); lanes &= ~alike) {
    uint32_t time = time_of_group(commits, &alike, pending);
    if (!time) continue;
    pl_cpu_clock **done = scratch(warp);
    add_agent(warp, agent, alike, time, done);
    if (agent == SIM_BY_BULK_WRITE) add_agent(warp, SIM_BY_BULK_READ, alike, time, done);
    learn(warp, alike, *done);
  }
}

uint32_t sim_channel_of(sim_warp *warp, unsigned lane) {
  sim_block_order *block = &warp->block->order;
  int index = warp->op->operand_count - 1;
  while (index && warp->op->operands[index].role != SIM_ADDRESS) index--;
  uint32_t barrier = (uint32_t)sim_read_address(warp, warp->op, index, lane),
           thread = warp->index * SIM_LANES + lane;
  for (uint32_t i = 0; i < block->channel_count; i++) {
    if (block->channels[i].barrier == barrier && block->channels[i].thread == thread) return i;
  }
  if (block->channel_count == SIM_CHANNELS) return (barrier / sizeof(uint64_t) + thread) % SIM_CHANNELS;
  if (!block->channels && !(block->channels = malloc(SIM_CHANNELS * sizeof *block->channels)))
    lack_memory(warp);
  block->channels[block->channel_count].barrier = barrier;
  block->channels[block->channel_count].thread = (uint16_t)thread;
  return block->channel_count++;
}

void sim_order_signal(sim_warp *warp, const void *mbarrier, sim_agent agent, sim_mask lanes) {
  if (!sim_keeps_order(warp)) return;
  pl_cpu_clock **released = &make_signal(warp, &warp->cluster->signals, mbarrier)->released;
  if (agent == SIM_BY_MBARRIER) {
    uint64_t key = sim_key_of(warp->block, agent, sim_channel_of(warp, __builtin_ctz(lanes)));
    pl_cpu_clock_add(released, &(pl_cpu_range){key, key, warp->cluster->now}, 1);
  } else if (agent != SIM_BY_THREAD) {
    add_agent(warp, agent, lanes, warp->cluster->now, released);
  }
  add_past(warp, lanes, released);
}

void sim_order_complete(sim_warp *warp, const void *mbarrier) {
  if (!sim_keeps_order(warp)) return;
  struct sim_signal *signal = make_signal(warp, &warp->cluster->signals, mbarrier);
  pl_cpu_clock_set(&signal->completed, signal->released);
}

void sim_order_receive(sim_warp *warp, const void *mbarrier, sim_mask lanes) {
  if (lanes) learn(warp, lanes, find_signal(&warp->cluster->signals, mbarrier)->completed);
}
