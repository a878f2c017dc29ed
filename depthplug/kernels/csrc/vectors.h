// Vectors of LANES 32-bit lanes, as `Floats` or `Words`. The kernels name no instruction themselves.
//
// A function named *_first touches only the first `count` lanes, and a count may exceed LANES.
//   above_first   has a bit for each lane in which `a` exceeds `b`.
//   sum_each      gives lane i the sum of all lanes of `parts[i]`.
//   larger        gives a NaN if `b` is one.
//   times_two_to  takes whole powers from -126 to 127.
//   add_bytes     adds the products of each word's four bytes to `sums`, and all are integers.
//                 A weight is signed, and a state is ZERO plus a number within ±LEVELS.
// A matrix product's tile is VECTORS wide, which fills the registers.
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

#ifdef __aarch64__
#include "neon.h"
#else
#include "x86.h"
#endif

// For x ≤ 0. A NaN stays one.
INLINE Floats exponential(Floats x) {
  x = larger(all(-87), x);
  const Floats power = nearest(x * 1.44269504f);
  const Floats rest = x - power * 0.693359375f + power * 2.12194440e-4f;
  static const float terms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
  Floats series = all(1.f / 5040);
  UNROLLED for (int i = 0; i < 7; i++) series = add_floats(all(terms[i]), series, rest);
  return times_two_to(series, power);
}
