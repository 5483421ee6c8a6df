// On the host device, CUDA's standard library is the system's.
#pragma once

namespace std {}
namespace cuda::std {
using namespace ::std;
}
