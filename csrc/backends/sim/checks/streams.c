#include "backends/sim/checks/streams.h"

#include <inttypes.h>
#include <string.h>

#include "backends/cpu/stream.h"
#include "backends/sim/checks/conflicts.h"
#include "backends/sim/checks/footprint.h"

enum { MOST_FOOTPRINTS = 256, MOST_BYTES = 32 << 20, FAIR_SHARE_BYTES = MOST_BYTES / MOST_FOOTPRINTS / 2 };

// Of tasks that have ended, oldest first.
static struct {
  pl_mutex lock;
  pl_list footprints;
  size_t count, bytes;
} history = {{PL_RANK_BACKEND}, {&history.footprints, &history.footprints}};

typedef struct {
  const sim_footprint *footprint;
  const sim_run *run;
  bool writes;
} side;

typedef struct {
  side sides[2];
  uint64_t address;
} overlap;

static const sim_footprint_site *site_of(side of) {
  static const sim_footprint_site none = {""};
  return of.run->stamp ? &of.footprint->sites[sim_stamp_site(&of.footprint->stamps, of.run->stamp)] : &none;
}

// Finds the first race between two kinds of runs. True instead if one side looked for the other's signal.
static bool compare_runs(side a, side b, overlap *race) {
  const sim_runs *left = &a.footprint->runs[a.writes], *right = &b.footprint->runs[b.writes];
  for (uint32_t i = 0, k = 0; i < left->count && k < right->count;) {
    a.run = &left->items[i], b.run = &right->items[k];
    a.run->start + a.run->size < b.run->start + b.run->size ? i++ : k++;
    uint64_t start = sim_common_byte(a.run, b.run);
    if (!start) continue;
    if ((site_of(a)->acquires && b.writes) || (site_of(b)->acquires && a.writes)) return true;
    if (!(a.run->stamp & b.run->stamp & SIM_STAMP_ATOMIC) && !race->address) *race = (overlap){{a, b}, start};
  }
  return false;
}

static sim_words who_is(side of, uint64_t address) {
  const sim_footprint *footprint = of.footprint;
  const sim_run *run = of.run;
  if (!run->stamp) return sim_say("%s", footprint->name);
  uint64_t key =
      sim_stamp_key(&footprint->stamps, run->stamp + ((address - run->start) >> run->cell_bits) * run->step);
  if (run->is_blurred)
    return sim_say("%s: %.400s%s", footprint->name, site_of(of)->place,
                   run->is_mixed ? ", or another line" : "");
  sim_words thread = sim_thread_of(&footprint->shape, key / SIM_BLOCK_KEYS, key % (1 << SIM_THREAD_BITS));
  if (sim_stamp_agent(&footprint->stamps, run->stamp) == SIM_BY_MBARRIER)
    *strstr(thread.text, ", thread") = 0;
  return sim_say("%s: %.360s: %s", footprint->name, site_of(of)->place, thread.text);
}

static const char *verb_of(side of) {
  return !of.run->stamp ? of.writes ? "write" : "read"
                        : sim_verb_of_stamp(of.run->stamp, &of.footprint->stamps, of.writes);
}

static sim_words place_of(side of, const sim_footprint_site *site) {
  return sim_say("%s %.400s", of.footprint->name, site->place);
}

// A run that mixes lines may be of any in its kernel.
static bool is_suppressed(side of, const sim_settings *settings) {
  if (!of.run->is_mixed) return sim_is_suppressed(settings, SIM_CHECK_RACES, place_of(of, site_of(of)).text);
  for (uint32_t i = 0; i < of.footprint->site_count; i++) {
    const sim_footprint_site *site = &of.footprint->sites[i];
    if (site->place && sim_is_suppressed(settings, SIM_CHECK_RACES, place_of(of, site).text)) return true;
  }
  return false;
}

// It names the later of the two first, in the order of the program, so that it reads the same in every run.
static void report(overlap race, const sim_settings *settings, uint64_t serial) {
  const pl_cpu_position *a = &race.sides[0].footprint->position, *b = &race.sides[1].footprint->position;
  bool is_later = a->serial != b->serial ? a->serial > b->serial : a->step > b->step;
  side later = race.sides[!is_later], earlier = race.sides[is_later];
  if (is_suppressed(later, settings) || is_suppressed(earlier, settings)) return;
  sim_words places[] = {place_of(later, site_of(later)), place_of(earlier, site_of(earlier))};
  sim_object *object = sim_object_at(race.address, serial);
  sim_words byte = object ? sim_say("offset %" PRIu64 " of %s", race.address - object->span.start,
                                    sim_name_of(NULL, &(sim_memory){object->span, object}).text)
                          : sim_say("an array at 0x%" PRIx64, race.address);
  sim_finding *finding = NULL;
  sim_findings_add(&finding,
                   (sim_finding){.check = SIM_CHECK_RACES,
                                 .key = sim_key_of_places(SIM_CHECK_RACES, places[0].text, places[1].text)},
                   "%s: data race between %s\n  this %s at %s\n  conflicts with the %s by %s\n  %s",
                   who_is(later, race.address).text,
                   a->serial == b->serial ? "the streams of a graph" : "streams", verb_of(later), byte.text,
                   verb_of(earlier), who_is(earlier, race.address).text,
                   "neither stream waits for the other");
  sim_findings_keep(finding, 0);
}

static void forget(sim_footprint *footprint) {
  history.count--;
  history.bytes -= sim_footprint_bytes(footprint);
  pl_list_remove(&footprint->link);
  sim_footprint_free(footprint);
}

static sim_footprint *footprint_at(pl_list *link) { return PL_CONTAINER(link, sim_footprint, link); }

// Goes from the latest to the oldest. A signal passes on all that came before it, also to tasks that follow
// the receiver. That may be whatever has ended earlier, which is therefore forgotten.
static void compare_with_history(sim_footprint *own, const pl_cpu_position *here,
                                 const sim_settings *settings) {
  bool signals = false;
  for (pl_list *node = history.footprints.previous, *next; node != &history.footprints; node = next) {
    next = node->previous;
    sim_footprint *other = footprint_at(node);
    if (pl_cpu_precedes(&other->position, here)) continue;
    overlap race = {0};
    for (int kinds = 3; kinds && !signals; kinds--)
      signals = compare_runs((side){own, NULL, kinds & 1}, (side){other, NULL, kinds >> 1}, &race);
    if (signals) {
      forget(other);
    } else if (race.address) {
      report(race, settings, here->serial);
    }
  }
}

static void forget_old(void) {
  pl_cpu_lock(&pl_cpu_state_lock);
  uint64_t ended = pl_cpu_streams_ended_serial();
  pl_unlock(&pl_cpu_state_lock);
  PL_LIST_EACH(node, &history.footprints) {
    sim_footprint *oldest = footprint_at(node);
    if (!oldest->observed_at && pl_cpu_was_observed(&oldest->position))
      oldest->observed_at = pl_cpu_latest_serial();
    bool is_past = oldest->observed_at && oldest->observed_at <= ended;
    if (!is_past && history.count < MOST_FOOTPRINTS) break;
    forget(oldest);
  }
}

static sim_footprint *largest_to_blur(void) {
  sim_footprint *largest = NULL;
  size_t most = FAIR_SHARE_BYTES;
  PL_LIST_EACH(node, &history.footprints) {
    sim_footprint *each = footprint_at(node);
    if (!each->is_blurred && sim_footprint_bytes(each) > most)
      largest = each, most = sim_footprint_bytes(each);
  }
  return largest;
}

// Only the oldest may be forgotten: a later one may hold the signal that excuses it.
static void save_memory(void) {
  while (history.bytes > MOST_BYTES) {
    sim_footprint *largest = largest_to_blur();
    if (!largest) {
      forget(footprint_at(history.footprints.next));
      continue;
    }
    history.bytes -= sim_footprint_bytes(largest);
    sim_footprint_blur(largest);
    history.bytes += sim_footprint_bytes(largest);
  }
}

static void check(sim_footprint *own, const sim_settings *settings) {
  const pl_cpu_position *here = pl_cpu_current_position();
  if (!own) return;
  own->position = (pl_cpu_position){here->stream, here->serial, .step = here->step};
  pl_cpu_lock(&history.lock);
  compare_with_history(own, here, settings);
  forget_old();
  save_memory();
  pl_list_append(&history.footprints, &own->link);
  history.count++;
  history.bytes += sim_footprint_bytes(own);
  pl_unlock(&history.lock);
}

void sim_check_launch_against_streams(sim_launch *launch) {
  check(sim_footprint_of_launch(launch), launch->settings);
}

void sim_check_move_against_streams(const pl_move *move) {
  const sim_settings *settings = sim_current_settings();
  if (!(settings->checks & SIM_CHECK_RACES) || !pl_cpu_current_position()->serial) return;
  if (sim_region_at(move->target).size || sim_region_at(move->source).size)
    check(sim_footprint_of_move(move), settings);
}

void sim_streams_reset_after_fork(void) {
  pl_mutex_init(&history.lock, PL_RANK_BACKEND);
  pl_list_init(&history.footprints);
  history.count = history.bytes = 0;
}
