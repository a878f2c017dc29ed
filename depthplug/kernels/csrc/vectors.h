// Vectors of LANES 32-bit lanes, as `Floats` or `Words`. The kernels name no instruction themselves.
//
// A function named *_first touches only the first `count` lanes, and a count may exceed LANES.
//   above_first   has a bit for each lane in which `a` exceeds `b`.
//   sum_each      gives lane i the sum of all lanes of `parts[i]`.
//   larger        gives a NaN if `b` is one.
//   times_two_to  takes whole powers from -126 to 127.
//   add_bytes     adds the products of each word's four bytes to `sums`, and all are integers.
//                 A weight is signed, and a state is ZERO plus a number within ±LEVELS.
//                 If there is a MOST_OF_TWO, a state is any byte that is at most that with its neighbour.
//   add_pairs     adds the products of each word's two bf16, if the processor `multiplies_pairs`.
//                 If it HAS_INTEGER_PAIRS, they are two int16 instead, and `sums` are integers.
//   furthest      gives the larger of `a`, which is not negative, and |b|. A NaN is largest of all.
//   load_halves   reads fp16, and `store_halves` writes it.
//   evens, odds   take every other lane of `a`, and then of `b`.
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

typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

#ifndef HAS_INTEGER_PAIRS
#define HAS_INTEGER_PAIRS 0
INLINE Floats furthest(Floats a, Floats b) { __builtin_trap(); }
#ifndef __AVX512VNNI__
INLINE Floats add_pairs(Floats sums, Floats a, Floats b) { __builtin_trap(); }
#endif
#endif

// The first `count` lanes of `some`, and the rest of `other`.
INLINE Floats first_or(int64_t count, Floats some, Floats other) {
  const Bits own = (Bits)keep_first(count, (Floats)all_words(-1));
  return (Floats)(((Bits)some & own) | ((Bits)other & ~own));
}

INLINE void transpose(Floats square[LANES]) {
  UNROLLED for (int round = 1; round < LANES; round *= 2) {
    Floats next[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      next[i] = evens(square[2 * i], square[2 * i + 1]);
      next[LANES / 2 + i] = odds(square[2 * i], square[2 * i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
  }
}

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

// The same, but 0 where it is negligible, as products with it would be subnormal, and so very slow.
INLINE Floats chance(Floats x) { return (Floats)((Bits)exponential(x) & ~(Bits)(x < all(-40))); }
