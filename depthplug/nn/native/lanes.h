// What the kernels share. They need AVX-512 and OpenMP.
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t whole_vectors(int64_t count) { return (count + 15) / 16 * 16; }

// The first `count` lanes.
INLINE __mmask16 first(int64_t count) { return count <= 0 ? 0 : (1u << least(count, 16)) - 1; }
