// One TMA copy between an array and a tile, on the host. Coordinates are innermost first.
#ifndef PYLAUNCH_HOST_TMA_COPY_H
#define PYLAUNCH_HOST_TMA_COPY_H

#include "tensor_map.h"

namespace pylaunch {
namespace host {

class TmaCopy {
 public:
  // What is a fault on a GPU fails the launch here.
  TmaCopy(const void *encoded, void *tile, int rank, bool im2col) : tile_(reinterpret_cast<uintptr_t>(tile)) {
    __builtin_memcpy(&map_, encoded, sizeof map_);
    if (map_.tag != PL_HOST_TENSOR_MAP_TAG) fail("uses a TMA descriptor that the host device did not make");
    if (map_.rank != rank)
      fail("gives a TMA copy another number of coordinates than its descriptor has dimensions");
    if (map_.im2col != im2col) fail("mixes a tiled and an im2col TMA copy and descriptor");
    if (tile_ % 128) fail("gives a TMA copy a tile that is not aligned to 128 bytes");
    unit_ = map_.interleave_bytes ? map_.interleave_bytes : map_.element_bytes;
  }

  // Both loads give the number of bytes that landed.
  unsigned load(const int *start) {
    walk_box(start, &TmaCopy::load_row);
    return moved_;
  }

  void store(const int *start) {
    for (int i = 0; i < map_.rank; i++)
      if (start[i] < 0) fail("starts a TMA store at a negative coordinate");
    walk_box(start, &TmaCopy::store_row);
  }

  unsigned load_im2col(const int *start, const int *offsets) {
    if (map_.interleave_bytes) unsupported("the host device cannot do interleaved im2col loads");
    check_start(start);
    const int batch = map_.rank - 1;
    int64_t pixel[5] = {}, at[5];
    for (int i = 0; i <= batch; i++) pixel[i] = start[i];
    for (int row = 0; row < map_.box[1]; row++) {
      for (int i = 0; i <= batch; i++) at[i] = pixel[i] + (i > 0 && i < batch ? offsets[i - 1] : 0);
      load_row(at);
      for (int i = 1; i <= batch; i++) {
        pixel[i] += map_.element_strides[i];
        if (i == batch || pixel[i] < map_.dims[i] + map_.upper[i - 1]) break;
        pixel[i] = map_.lower[i - 1];
      }
    }
    return moved_;
  }

 private:
  static constexpr int CHUNK = 16;  // the bytes that move together, and that a swizzle keeps together

  // An interleaved copy takes one group of channels, whatever the box says.
  int box(int dimension) const {
    return map_.interleave_bytes && dimension == map_.rank - 2 ? 1 : map_.box[dimension];
  }

  void check_start(const int *start) const {
    if (int64_t(start[0]) * unit_ % CHUNK)
      fail("starts a TMA copy at a last coordinate that is not a multiple of 16 bytes");
  }

  void walk_box(const int *start, void (TmaCopy::*copy_row)(const int64_t *)) {
    check_start(start);
    int64_t at[5] = {};
    for (int i = 0; i < map_.rank; i++) at[i] = start[i];
    for (int i = 0; i < map_.rank;) {
      (this->*copy_row)(at);
      for (i = 1; i < map_.rank; i++) {
        at[i] += map_.element_strides[i];
        if (at[i] < int64_t(start[i]) + box(i)) break;
        at[i] = start[i];
      }
    }
  }

  // Null for a row outside the array.
  char *find_row(const int64_t *at) const {
    uintptr_t address = map_.address;
    for (int i = 1; i < map_.rank; i++) {
      if (at[i] < 0 || at[i] >= map_.dims[i]) return nullptr;
      address += at[i] * map_.strides[i - 1];
    }
    return reinterpret_cast<char *>(address);
  }

  // Calls `copy` with each chunk's place in the tile and in the array, and how many of its bytes are inside.
  template <class Copy>
  void walk_row(const int64_t *at, Copy copy) {
    char *row = find_row(at);
    const int64_t end = row ? map_.dims[0] * unit_ : 0;
    // Only interleaved rows have a step: they are made of runs of one group each.
    const int run = map_.interleave_bytes ? unit_ : map_.box[0] * unit_;
    const int step = map_.interleave_bytes ? map_.element_strides[0] : map_.box[0];
    const uintptr_t swizzle_mask = map_.swizzle_bytes ? map_.swizzle_bytes - CHUNK : 0;
    for (int64_t x = at[0]; x < at[0] + map_.box[0]; x += step)
      for (int64_t from = x * unit_; from < x * unit_ + run; from += CHUNK) {
        const int64_t left = from < 0 ? 0 : end - from;
        const int inside = left < 0 ? 0 : left < CHUNK ? int(left) : CHUNK;
        copy(reinterpret_cast<char *>(tile_ ^ (tile_ >> 3 & swizzle_mask)), inside ? row + from : nullptr,
             inside);
        tile_ += CHUNK;
        moved_ += CHUNK;
      }
    // A row that is shorter than the swizzle is padded to it.
    if (!map_.interleave_bytes && run < map_.swizzle_bytes) tile_ += map_.swizzle_bytes - run;
  }

  void load_row(const int64_t *at) {
    walk_row(at, [this](char *chunk, const char *source, int inside) {
      const uint32_t fill = map_.nan_fill ? 0x7ff77ff7 : 0;
      uint32_t words[] = {fill, fill, fill, fill};
      if (inside) __builtin_memcpy(words, source, inside);
      for (int i = 0; map_.rounds_to_tf32 && i < inside / 4; i++) words[i] = round_to_tf32(words[i]);
      __builtin_memcpy(chunk, words, CHUNK);
    });
  }

  void store_row(const int64_t *at) {
    walk_row(at, [](const char *chunk, char *target, int inside) {
      // The hardware writes a whole chunk even where the row ends within it.
      if (inside) __builtin_memcpy(target, chunk, CHUNK);
    });
  }

  static uint32_t round_to_tf32(uint32_t bits) {
    if ((bits & 0x7fffffff) > 0x7f800000) return 0x7fffe000;
    return (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
  }

  pl_host_tensor_map map_;
  uintptr_t tile_;  // of the next chunk, before the swizzle
  int unit_;        // the bytes of one step in dimension 0
  unsigned moved_ = 0;
};

}  // namespace host
}  // namespace pylaunch

#endif
