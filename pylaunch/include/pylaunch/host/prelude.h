// All that CUDA C++ has without an #include. `compile` puts this ahead of the source on the host device.
//
// None of it includes a system header: that keeps compiling fast, and leaves the kernel every name that
// NVRTC leaves it. The kernel may still include system headers itself.
#pragma once

#include "atomics.h"
#include "barrier.h"
#include "floats.h"
#include "integers.h"
#include "launch.h"
#include "libc.h"
#include "maths.h"
#include "memory.h"
#include "packed.h"
#include "qualifiers.h"
#include "refused.h"
#include "vectors.h"
#include "warp.h"
