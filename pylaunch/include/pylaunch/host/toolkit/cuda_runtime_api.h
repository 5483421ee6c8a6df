// What kernels use of this header is in ../prelude.h, which every source has.
#pragma once
