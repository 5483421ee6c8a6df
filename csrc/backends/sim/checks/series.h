// Neighbouring cells are mostly touched by neighbouring threads, so a plane of stamps is a few arithmetic
// series.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint64_t stamp, step;           // of its first cell, and what each further one adds
  uint16_t first, count, stride;  // in cells
  uint8_t plane;
} sim_series;

// Lists the cells that have stamps, in rising order if `stride` is 1. SIZE_MAX if that takes more than
// `room`.
size_t sim_find_series(const uint64_t *stamps, size_t cells, size_t stride, sim_series *found, size_t room);
// The same with the first stride that fits. A thread that takes several cells in a row makes it longer.
size_t sim_find_few_series(const uint64_t *stamps, size_t cells, sim_series *found, size_t room);
void sim_write_series(const sim_series *series, uint64_t *stamps);
