// Makes the pl_host_kernel of a __global__ function: its parameter layout, and the loop over its threads.
#pragma once

#include "state.h"

namespace pylaunch::host {

// What every `extern __shared__` declaration refers to. The size is the host device's limit.
alignas(1024) static __thread char dynamic_shared[227 * 1024];

// The first argument of __launch_bounds__.
constexpr unsigned thread_limit(unsigned threads, unsigned = 0, unsigned = 0) { return threads; }

template <unsigned Count>
struct Layout {
  unsigned offsets_and_sizes[2 * Count + 1];
};

template <class... Parameters>
constexpr Layout<sizeof...(Parameters)> lay_out() {
  Layout<sizeof...(Parameters)> layout{};
  const unsigned sizes[] = {sizeof(Parameters)..., 0}, alignments[] = {alignof(Parameters)..., 0};
  for (unsigned i = 0, end = 0; i < sizeof...(Parameters); i++) {
    unsigned offset = (end + alignments[i] - 1) / alignments[i] * alignments[i];
    layout.offsets_and_sizes[2 * i] = offset;
    layout.offsets_and_sizes[2 * i + 1] = sizes[i];
    end = offset + sizes[i];
  }
  return layout;
}

// A reference parameter is passed as a pointer.
template <class T>
struct Argument {
  using Stored = T;
  static T &get(T &stored) { return stored; }
};
template <class T>
struct Argument<T &> {
  using Stored = T *;
  static T &get(T *stored) { return *stored; }
};

template <unsigned... Index>
struct Indices {};
template <unsigned Count, unsigned... Index>
constexpr auto count_to(Indices<Index...> indices = {}) {
  if constexpr (sizeof...(Index) == Count)
    return indices;
  else
    return count_to<Count>(Indices<Index..., sizeof...(Index)>{});
}

// Runs `thread` for each thread of the block, until one has waited and the scheduler has run the rest.
template <class Body>
inline void for_each_thread(dim3 size, Body thread) {
  for (unsigned z = 0; z < size.z; z++) {
    for (unsigned y = 0; y < size.y; y++) {
      for (unsigned x = 0; x < size.x; x++) {
        threadIdx = {x, y, z};
        thread();
        if (finish_block) return finish_block();
      }
    }
  }
}

[[gnu::noinline]] inline void run_block_by_calls() {
  for_each_thread(blockDim, [] { run.call_kernel(run.launch->params); });
}

template <class Body>
inline void for_each_block(Body thread) {
  const pl_host_launch &launch = *run.launch;
  const dim3 grid(launch.grid[0], launch.grid[1], launch.grid[2]);
  const dim3 size(launch.block[0], launch.block[1], launch.block[2]);
  if (size.x - 1 >= 1024) __builtin_unreachable();
  unsigned long row = run.first_block / grid.x;
  uint3 block = {unsigned(run.first_block % grid.x), unsigned(row % grid.y), unsigned(row / grid.y)};

  for (unsigned long left = run.block_count; left; left--) {
    gridDim = grid;
    blockDim = size;
    blockIdx = block;
    finish_block = nullptr;
    // Only where the usual `blockIdx.x * blockDim.x + threadIdx.x` cannot wrap does the compiler see that
    // neighbouring threads use neighbouring addresses.
    if (block.x * size.x < 0x7fffffffu - 2048)
      for_each_thread(size, thread);
    else
      run_block_by_calls();

    if (++block.x < grid.x) continue;
    block.x = 0;
    if (++block.y < grid.y) continue;
    block.y = 0;
    block.z++;
  }
}

// Calls `run_blocks` on frames that a fault can leave behind.
[[gnu::noinline]] inline pl_host_outcome enter(const Run &fresh, void (*run_blocks)()) {
  run = fresh;
  run.first_frame.entry = run_blocks;
  switch_frames(nullptr, [](void *, char *stack_pointer) -> const Frames * {
    run.caller.address = stack_pointer;
    run.first_frames = first_frames(stack_pointer, run.first_frame, run.first_frame.entry);
    return &run.first_frames;
  });
  if (run.scheduler) run.drop_scheduler();
  return run.outcome;
}

template <auto Kernel, class Signature, class Positions>
struct Entry;

template <auto Kernel, class... Parameters, unsigned... Index>
struct Entry<Kernel, void(Parameters...), Indices<Index...>> {
  template <class T>
  using Stored = typename Argument<T>::Stored;
  static constexpr auto layout = lay_out<Stored<Parameters>...>();

  template <class T, unsigned Position>
  static Stored<T> &stored(const void *params) {
    return *(Stored<T> *)((char *)params + layout.offsets_and_sizes[2 * Position]);
  }

  static void call(const void *params) {
    Kernel(Argument<Parameters>::get(stored<Parameters, Index>(params))...);
  }

  // The arguments are copies, so that no store of the kernel's can seem to change them.
  [[gnu::flatten]] static void loop(Stored<Parameters>... arguments) {
    for_each_block([&]() __attribute__((flatten)) { Kernel(Argument<Parameters>::get(arguments)...); });
  }

  static void run_blocks() {
    loop(stored<Parameters, Index>(run.launch->params)...);
    return_to_caller();
  }

  static pl_host_outcome start(const pl_host_launch *launch, unsigned long first, unsigned long count,
                               char *message, size_t message_size) {
    Run fresh = {launch, first, count, call};
    fresh.message = message;
    fresh.message_size = message_size;
    return enter(fresh, run_blocks);
  }
};

// `compile` fills in `max_threads` and `shared_bytes` afterwards, from the object file.
template <auto Kernel, class... Parameters>
constexpr pl_host_kernel describe(void (*)(Parameters...)) {
  using This = Entry<Kernel, void(Parameters...), decltype(count_to<sizeof...(Parameters)>())>;
  return {PL_HOST_ABI_VERSION, 0, 0, sizeof...(Parameters), This::layout.offsets_and_sizes, This::start};
}

// `names` may also ask for an instance of a variable template, which needs no record.
template <auto Variable>
constexpr int describe(const volatile void *) {
  return 0;
}

}  // namespace pylaunch::host
