// Matrix products in fp32 and int8. The second rounds each row, multiplies and rescales in one call.
//
// A row is a run of 32-bit words, each one float or four bytes. A matrix is packed in panels of 64
// outputs, word by word. x86 multiplies unsigned by signed bytes, so int8 weights are stored plus
// 128, and 128 times each row's sum is taken off again.
#include "kernels.h"

enum { PANEL = 64, VECTORS = 4, TILE_ROWS = 6, CACHED_WORDS = 1 << 17, PARALLEL_WORDS = 1 << 14 };

// `sums` plus the products of each word's four bytes.
#ifdef __AVX512VNNI__
enum { LEVELS = 127 };
INLINE __m512 add_bytes(__m512 sums, __m512 weights, __m512 states) {
  // With the intrinsic, GCC copies every sum in every step.
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(states));
  return sums;
}
#else
enum { LEVELS = 63 };  // Two products must add up within 16 bits.
INLINE __m512 add_bytes(__m512 sums, __m512 weights, __m512 states) {
  const __m512i pairs = _mm512_maddubs_epi16((__m512i)weights, (__m512i)states);
  const __m512i words = _mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
  __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(words));
  return sums;
}
#endif

typedef struct {
  float scale;
  int32_t start;  // of the row's sums
} Rounding;

// The part of `out` from some `place` on.
INLINE Output from(Output out, int64_t place) {
  return (Output){out.data + place, out.addend ? out.addend + place : NULL, out.relu};
}

// (outputs, words) `values` into `panels`, each word xor `flip`.
void pack(const uint32_t *values, uint32_t *panels, int64_t outputs, int64_t words, int64_t flip) {
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  const __m512i rows = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(words));
  const __m512i flips = _mm512_set1_epi32(flip);
#pragma omp parallel for schedule(static)
  for (int64_t start = 0; start < outputs; start += PANEL)
    for (int64_t at = start; at < start + PANEL; at += 16)
      for (int64_t word = 0; word < words; word++) {
        const __m512i column = _mm512_mask_i32gather_epi32(
            _mm512_setzero_si512(), first(outputs - at), rows, values + at * words + word, 4);
        _mm512_storeu_si512(panels + start * words + word * PANEL + at - start, column ^ flips);
      }
}

static Rounding round_row(const float *states, uint32_t *words, int64_t inputs) {
  __m512 top = _mm512_setzero_ps(), poison = top;
  for (int64_t at = 0; at < inputs; at += 16) {
    const __m512 some = _mm512_maskz_loadu_ps(first(inputs - at), states + at);
    top = _mm512_max_ps(top, _mm512_abs_ps(some));
    poison += some - some;  // A maximum would lose a NaN.
  }
  const float largest = _mm512_reduce_max_ps(top) + _mm512_reduce_add_ps(poison);
  const __m512 factor = _mm512_set1_ps(largest > 1e-30f ? LEVELS / largest : 0);
  __m512i sum = _mm512_setzero_si512();
  for (int64_t at = 0; at < inputs; at += 16) {
    const __m512 some = _mm512_maskz_loadu_ps(first(inputs - at), states + at);
    const __m512i levels = _mm512_cvtps_epi32(some * factor);
    sum = _mm512_add_epi32(sum, levels);
    _mm_storeu_si128((__m128i *)(words + at / 4), _mm512_cvtsepi32_epi8(levels));
  }
  return (Rounding){largest / LEVELS, (int32_t)(-128u * (uint32_t)_mm512_reduce_add_epi32(sum))};
}

// `count` rows by the panel at output `start`. Each step also fetches some `lines` from `ahead`.
INLINE void tile(const int int8, const int count, const Matrix *matrix, int64_t start,
                 const uint32_t *rows, const Rounding *roundings, Output out, const uint32_t *ahead,
                 const int lines) {
  const int64_t words = matrix->words;
  const uint32_t *panel = matrix->panels + start * words;
  __m512 sums[TILE_ROWS][VECTORS];
  UNROLLED for (int row = 0; row < count; row++)
    UNROLLED for (int v = 0; v < VECTORS; v++)
      sums[row][v] = (__m512)_mm512_set1_epi32(int8 ? roundings[row].start : 0);
  for (int64_t word = 0; word < words; word++, panel += PANEL, ahead += 16 * lines) {
    __m512 weights[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; v++) {
      weights[v] = _mm512_loadu_ps(panel + 16 * v);
      if (v < lines) _mm_prefetch((const char *)(ahead + 16 * v), _MM_HINT_T1);
    }
    UNROLLED for (int row = 0; row < count; row++) {
      const __m512 state = (__m512)_mm512_set1_epi32(rows[row * words + word]);
      UNROLLED for (int v = 0; v < VECTORS; v++)
        sums[row][v] = int8 ? add_bytes(sums[row][v], weights[v], state)
                            : _mm512_fmadd_ps(weights[v], state, sums[row][v]);
    }
  }
  UNROLLED for (int v = 0; v < VECTORS; v++) {
    const int64_t at = start + 16 * v;
    const __mmask16 real = first(matrix->outputs - at);
    const __m512 bias = _mm512_maskz_loadu_ps(real, matrix->bias + at);
    UNROLLED for (int row = 0; row < count; row++) {
      __m512 sum = sums[row][v];
      if (int8)
        sum = _mm512_cvtepi32_ps((__m512i)sum) * _mm512_maskz_loadu_ps(real, matrix->scales + at) *
              roundings[row].scale;
      sum += bias;
      if (out.relu) sum = _mm512_max_ps(_mm512_setzero_ps(), sum);  // In this order, NaN stays.
      const Output here = from(out, row * matrix->outputs + at);
      if (out.addend) sum += _mm512_maskz_loadu_ps(real, here.addend);
      _mm512_mask_storeu_ps(here.data, real, sum);
    }
  }
}

// A lone tile waits for memory, and fetches its own panel. Full ones fetch a quarter of the next.
INLINE void tiles(const int int8, const Matrix *matrix, int64_t start, const uint32_t *rows,
                  const Rounding *roundings, int64_t count, Output out) {
  const int64_t words = matrix->words;
  const uint32_t *panel = matrix->panels + start * words, *soon = panel + 16 * PANEL;
  for (int64_t row = 0; row < count; row += TILE_ROWS) {
#define TILE(size, ahead, lines)                                                    \
  tile(int8, size, matrix, start, rows + row * words, int8 ? roundings + row : NULL, \
       from(out, row * matrix->outputs), ahead, lines)
    switch (count - row) {
      case 1: TILE(1, soon, 4); break;
      case 2: TILE(2, soon, 4); break;
      case 3: TILE(3, soon, 4); break;
      case 4: TILE(4, soon, 4); break;
      case 5: TILE(5, soon, 4); break;
      default: TILE(6, panel + (PANEL + row / TILE_ROWS % 4 * 16) * words, 1);
    }
  }
}

// (count, inputs) `states` to (count, outputs) `out`. Each thread takes a share of the panels.
void team_product(const Matrix *matrix, const float *states, int64_t count, Output out, void *scratch) {
  const int64_t words = matrix->words, blocks = count * words / CACHED_WORDS + 1;
  const int64_t block = (count / blocks / TILE_ROWS + 1) * TILE_ROWS;
  uint32_t *rounded = scratch;
  Rounding *roundings = matrix->scales ? (Rounding *)(rounded + count * words) : NULL;
  if (roundings) {
#pragma omp for schedule(static)
    for (int64_t row = 0; row < count; row++)
      roundings[row] = round_row(states + row * matrix->inputs, rounded + row * words, matrix->inputs);
  }
  for (int64_t row = 0; row < count; row += block) {
    const int64_t size = least(block, count - row);
    const Output results = from(out, row * matrix->outputs);
#pragma omp for schedule(static) nowait
    for (int64_t start = 0; start < matrix->outputs; start += PANEL)
      if (roundings)
        tiles(1, matrix, start, rounded + row * words, roundings + row, size, results);
      else
        tiles(0, matrix, start, (const uint32_t *)states + row * words, NULL, size, results);
  }
}

// Returns 1 if memory ran out.
int product(const Matrix *matrix, const float *states, int64_t count, float *out) {
  void *scratch = malloc(count * rounded_bytes(matrix) + 1);
  if (!scratch) return 1;
#pragma omp parallel if (count * matrix->outputs * matrix->words >= PARALLEL_WORDS)
  team_product(matrix, states, count, (Output){out, NULL, 0}, scratch);
  free(scratch);
  return 0;
}
