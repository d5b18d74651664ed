#pragma once

// Marks scalar maths that host and device both compile. It is always inlined, because the CPU back
// end compiles it for several instruction sets, and the linker must have no copy to choose from.
#ifdef __CUDACC__
#define COPPICE_SCALAR __host__ __device__ __forceinline__
#else
#define COPPICE_SCALAR inline __attribute__((always_inline))
#endif
