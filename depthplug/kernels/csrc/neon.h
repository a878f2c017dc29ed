// The functions of vectors.h for 64-bit Arm, with and without its dot product of bytes.
#include <arm_neon.h>

enum { LANES = 4, VECTORS = 4, LEVELS = 127, ZERO = 0 };
typedef float32x4_t Floats;
typedef int32x4_t Words;

INLINE void relax(void) { __asm__ volatile("isb"); }
INLINE Floats all(float value) { return vdupq_n_f32(value); }
INLINE Words all_words(int32_t value) { return vdupq_n_s32(value); }
INLINE Floats load(const void *from) { return vld1q_f32(from); }
INLINE void store(void *to, Floats some) { vst1q_f32(to, some); }

INLINE Floats load_first(int64_t count, const float *from) {
  if (count >= LANES) return load(from);
  return (Floats){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
INLINE Floats keep_first(int64_t count, Floats some) {
  return (Floats)((Words)some & ((Words){0, 1, 2, 3} < all_words(least(count, LANES))));
}
INLINE void store_first(int64_t count, float *to, Floats some) {
  if (count >= LANES) store(to, some);
  else for (int64_t lane = 0; lane < count; lane++) to[lane] = some[lane];
}
INLINE unsigned above_first(int64_t count, Floats a, Floats b) {
  return vaddvq_s32((Words)keep_first(count, (Floats)(a > b)) & (Words){1, 2, 4, 8});
}

INLINE Floats evens(Floats a, Floats b) { return vuzp1q_f32(a, b); }
INLINE Floats odds(Floats a, Floats b) { return vuzp2q_f32(a, b); }
INLINE float sum_of(Floats some) { return vaddvq_f32(some); }
INLINE float largest_of(Floats some) { return vmaxvq_f32(some); }
INLINE Floats sum_each(Floats parts[LANES]) {
  return vpaddq_f32(vpaddq_f32(parts[0], parts[1]), vpaddq_f32(parts[2], parts[3]));
}

INLINE Floats magnitude(Floats some) { return vabsq_f32(some); }
INLINE Floats nearest(Floats some) { return vrndnq_f32(some); }
INLINE Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats add_floats(Floats sums, Floats a, Floats b) { return vfmaq_f32(sums, a, b); }
INLINE Words add_words(Words a, Words b) { return vaddq_s32(a, b); }
INLINE Words as_integers(Floats some) { return vcvtnq_s32_f32(some); }
INLINE Floats as_floats(Words some) { return vcvtq_f32_s32(some); }
INLINE Floats times_two_to(Floats some, Floats power) {
  return some * (Floats)vshlq_n_s32(as_integers(power + 127), 23);
}
INLINE Floats load_halves(const void *from) { return vcvt_f32_f16(vld1_f16(from)); }
INLINE void store_halves(void *to, Floats some) { vst1_f16(to, vcvt_f16_f32(some)); }
INLINE void store_bytes(void *to, Words some) {
  const int16x4_t shorts = vmovn_s32(some);
  vst1_lane_s32(to, (int32x2_t)vmovn_s16(vcombine_s16(shorts, shorts)), 0);
}

INLINE Floats add_bytes(Floats sums, Floats weights, Floats states) {
  const int8x16_t a = (int8x16_t)weights, b = (int8x16_t)states;
#ifdef __ARM_FEATURE_DOTPROD
  return (Floats)vdotq_s32((Words)sums, a, b);
#else
  const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b));
  return (Floats)vpadalq_s16((Words)sums, vpaddq_s16(low, vmull_high_s8(a, b)));
#endif
}
