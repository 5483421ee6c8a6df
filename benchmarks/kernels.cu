// These two do nothing, so that only the launch is timed.
extern "C" __global__ void few(float *a, float *b, float *c, int n) {}
extern "C" __global__ void many(float *p0, float *p1, float *p2, float *p3, float *p4, float *p5, float *p6,
                                float *p7, int n0, int n1, int n2, int n3, int n4, int n5, int n6, int n7,
                                int n8, int n9, int n10, int n11, int n12, int n13, int n14, int n15) {}

// The state depends on every step's kernel, grid and value, and on their order.
#define STEP(i)                                                                         \
  extern "C" __global__ void step##i(unsigned *state, unsigned value) {                 \
    if (!blockIdx.x && !threadIdx.x) *state = *state * (2 * i + 3) + value + gridDim.x; \
  }
#define TEN_STEPS(t) \
  STEP(t##0)         \
  STEP(t##1) STEP(t##2) STEP(t##3) STEP(t##4) STEP(t##5) STEP(t##6) STEP(t##7) STEP(t##8) STEP(t##9)
TEN_STEPS()
TEN_STEPS(1)
TEN_STEPS(2)
TEN_STEPS(3)

extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {
  }
}

// A block spreads its words over the buffer.
extern "C" __global__ void stamp(unsigned *buffer, unsigned words, unsigned tag) {
  buffer[threadIdx.x * (words / blockDim.x)] = tag;
}

extern "C" __global__ void check_stamp(const volatile unsigned *buffer, unsigned words, unsigned tag,
                                       unsigned *errors) {
  __nanosleep(20000);  // so that the host drops the buffer and allocates again first
  if (buffer[threadIdx.x * (words / blockDim.x)] != tag) atomicAdd(errors, 1);
}
