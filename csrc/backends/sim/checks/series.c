#include "backends/sim/checks/series.h"

enum { LONGEST_STRIDE = 16 };

size_t sim_find_series(const uint64_t *stamps, size_t cells, size_t stride, sim_series *found, size_t room) {
  size_t count = 0;
  for (size_t column = 0; column < stride; column++) {
    for (size_t first = column, end; first < cells; first = end) {
      end = first + stride;
      if (!stamps[first]) continue;
      if (count == room) return SIZE_MAX;
      uint64_t step = end < cells ? stamps[end] - stamps[first] : 0, next = stamps[first] + step;
      for (; end < cells && stamps[end] == next && next; next += step) end += stride;
      found[count++] = (sim_series){stamps[first], step, (uint16_t)first, (uint16_t)((end - first) / stride),
                                    (uint16_t)stride};
    }
  }
  return count;
}

size_t sim_find_few_series(const uint64_t *stamps, size_t cells, sim_series *found, size_t room) {
  size_t count = SIZE_MAX;
  for (size_t stride = 1; stride <= LONGEST_STRIDE && count == SIZE_MAX; stride *= 2)
    count = sim_find_series(stamps, cells, stride, found, room);
  return count;
}

void sim_write_series(const sim_series *series, uint64_t *stamps) {
  const sim_series s = *series;
  for (size_t i = 0; i < s.count; i++) stamps[s.first + i * s.stride] = s.stamp + i * s.step;
}
