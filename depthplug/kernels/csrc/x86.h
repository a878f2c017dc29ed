// The functions of vectors.h for AVX-512 and for AVX2.
#include <immintrin.h>

#ifdef __AVX512F__

enum { LANES = 16, VECTORS = 4 };
typedef __m512 Floats;
typedef __m512i Words;
#define OP(name) _mm512_##name

INLINE __mmask16 first(int64_t count) { return count <= 0 ? 0 : (1u << least(count, LANES)) - 1; }
INLINE Floats load_first(int64_t count, const float *from) { return _mm512_maskz_loadu_ps(first(count), from); }
INLINE Floats keep_first(int64_t count, Floats some) { return _mm512_maskz_mov_ps(first(count), some); }
INLINE void store_first(int64_t count, float *to, Floats some) { _mm512_mask_storeu_ps(to, first(count), some); }
INLINE unsigned above_first(int64_t count, Floats a, Floats b) {
  return _mm512_mask_cmp_ps_mask(first(count), a, b, _CMP_GT_OQ);
}

INLINE float sum_of(Floats some) { return _mm512_reduce_add_ps(some); }
INLINE float largest_of(Floats some) { return _mm512_reduce_max_ps(some); }
INLINE Words even_lanes(void) { return _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0); }
INLINE Floats evens(Floats a, Floats b) { return _mm512_permutex2var_ps(a, even_lanes(), b); }
INLINE Floats odds(Floats a, Floats b) { return _mm512_permutex2var_ps(a, even_lanes() | _mm512_set1_epi32(1), b); }
INLINE Floats sum_each(Floats parts[LANES]) {
  UNROLLED for (int count = 8; count > 0; count /= 2)
    UNROLLED for (int i = 0; i < count; i++)
      parts[i] = evens(parts[2 * i], parts[2 * i + 1]) + odds(parts[2 * i], parts[2 * i + 1]);
  return parts[0];
}

INLINE Floats magnitude(Floats some) { return _mm512_abs_ps(some); }
INLINE Floats nearest(Floats some) { return _mm512_roundscale_ps(some, _MM_FROUND_TO_NEAREST_INT); }
INLINE Floats times_two_to(Floats some, Floats power) { return _mm512_scalef_ps(some, power); }
INLINE Floats load_halves(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE void store_halves(void *to, Floats some) { _mm256_storeu_si256(to, _mm512_cvtps_ph(some, _MM_FROUND_TO_NEAREST_INT)); }
INLINE void store_bytes(void *to, Words some) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8(some)); }

#else

enum { LANES = 8, VECTORS = 2 };
typedef __m256 Floats;
typedef __m256i Words;
#define OP(name) _mm256_##name

INLINE Words lanes(void) { return _mm256_set_epi32(7, 6, 5, 4, 3, 2, 1, 0); }
INLINE Words first(int64_t count) { return _mm256_cmpgt_epi32(_mm256_set1_epi32(least(count, LANES)), lanes()); }
// Masked moves are slow here, so whole vectors avoid them.
INLINE Floats load_first(int64_t count, const float *from) {
  return count >= LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first(count));
}
INLINE Floats keep_first(int64_t count, Floats some) {
  return count >= LANES ? some : _mm256_and_ps((Floats)first(count), some);
}
INLINE void store_first(int64_t count, float *to, Floats some) {
  if (count >= LANES) _mm256_storeu_ps(to, some);
  else _mm256_maskstore_ps(to, first(count), some);
}
INLINE unsigned above_first(int64_t count, Floats a, Floats b) {
  return _mm256_movemask_ps(keep_first(count, _mm256_cmp_ps(a, b, _CMP_GT_OQ)));
}

INLINE Floats in_order(Floats some) { return (Floats)_mm256_permute4x64_pd((__m256d)some, _MM_SHUFFLE(3, 1, 2, 0)); }
INLINE Floats evens(Floats a, Floats b) { return in_order(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0))); }
INLINE Floats odds(Floats a, Floats b) { return in_order(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1))); }
INLINE Floats halves_swapped(Floats some) { return _mm256_permute2f128_ps(some, some, 1); }
INLINE float sum_of(Floats some) {
  some += halves_swapped(some);
  return (some[0] + some[2]) + (some[1] + some[3]);
}
INLINE float largest_of(Floats some) {
  some = _mm256_max_ps(some, halves_swapped(some));
  some = _mm256_max_ps(some, _mm256_permute_ps(some, _MM_SHUFFLE(1, 0, 3, 2)));
  return some[0] > some[1] ? some[0] : some[1];
}
INLINE Floats sum_each(Floats parts[LANES]) {
  UNROLLED for (int count = 4; count > 1; count /= 2)
    UNROLLED for (int i = 0; i < count; i++) parts[i] = _mm256_hadd_ps(parts[2 * i], parts[2 * i + 1]);
  return _mm256_permute2f128_ps(parts[0], parts[1], 0x20) + _mm256_permute2f128_ps(parts[0], parts[1], 0x31);
}

INLINE Floats magnitude(Floats some) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), some); }
INLINE Floats nearest(Floats some) { return _mm256_round_ps(some, _MM_FROUND_TO_NEAREST_INT); }
INLINE Floats times_two_to(Floats some, Floats power) {
  return some * (Floats)_mm256_slli_epi32(_mm256_cvtps_epi32(power + 127), 23);
}
INLINE Floats load_halves(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE void store_halves(void *to, Floats some) { _mm_storeu_si128(to, _mm256_cvtps_ph(some, _MM_FROUND_TO_NEAREST_INT)); }
INLINE void store_bytes(void *to, Words some) {
  some &= _mm256_set1_epi32(255);
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(some), _mm256_extracti128_si256(some, 1));
  _mm_storel_epi64(to, _mm_packus_epi16(shorts, shorts));
}

#define HAS_INTEGER_PAIRS 1
INLINE Floats furthest(Floats a, Floats b) { return (Floats)_mm256_max_epi32((Words)a, (Words)magnitude(b)); }
INLINE Floats add_pairs(Floats sums, Floats a, Floats b) {
  Words products;
  __asm__("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
  return sums;
}

#endif

INLINE void relax(void) { _mm_pause(); }
INLINE Floats all(float value) { return OP(set1_ps)(value); }
INLINE Words all_words(int32_t value) { return OP(set1_epi32)(value); }
INLINE Floats load(const void *from) { return OP(loadu_ps)(from); }
INLINE void store(void *to, Floats some) { OP(storeu_ps)(to, some); }
INLINE Floats larger(Floats a, Floats b) { return OP(max_ps)(a, b); }
INLINE Floats add_floats(Floats sums, Floats a, Floats b) { return OP(fmadd_ps)(a, b, sums); }
INLINE Words add_words(Words a, Words b) { return OP(add_epi32)(a, b); }
INLINE Words as_integers(Floats some) { return OP(cvtps_epi32)(some); }
INLINE Floats as_floats(Words some) { return OP(cvtepi32_ps)(some); }

// x86 multiplies unsigned by signed bytes. With intrinsics alone, GCC copies every sum in every step.
#ifdef __AVX512VNNI__
enum { LEVELS = 127, ZERO = 128 };
INLINE Floats add_bytes(Floats sums, Floats weights, Floats states) {
  __asm__("vpdpbusd %1, %2, %0" : "+v"(sums) : "v"(weights), "v"(states));
  return sums;
}
INLINE Floats add_pairs(Floats sums, Floats a, Floats b) {
  __asm__("vdpbf16ps %1, %2, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
#else
#define MOST_OF_TWO 258  // Two neighbouring products must add up within 16 bits.
enum { ZERO = 1 };  // Each row has a multiple of it.
INLINE Words times_words(Words a, Words b) { return OP(mullo_epi32)(a, b); }
INLINE Floats add_bytes(Floats sums, Floats weights, Floats states) {
  static const int16_t ones[2 * LANES] = {[0 ... 2 * LANES - 1] = 1};
  Words pairs;
  // AVX2 has no register left for `ones`.
  __asm__("vpmaddubsw %2, %3, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
          : "+v"(sums), "=&v"(pairs)
          : "v"(weights), "v"(states), "m"(ones));
  return sums;
}
#endif

#ifdef __AMX_TILE__
INLINE void start_amx(void) {
  static const struct __attribute__((aligned(64))) {
    uint8_t palette, unused[15];
    uint16_t bytes[16];
    uint8_t rows[16];
  } shapes = {.palette = 1, .bytes = {[0 ... 7] = 64}, .rows = {[0 ... 7] = 16}};
  __asm__ volatile("ldtilecfg %0" : : "m"(shapes) : "memory");  // GCC does not see what tiles read.
}
#endif
