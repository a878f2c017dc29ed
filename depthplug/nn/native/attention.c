// Attention in fp32 for short queries. It reads no key that the mask hides, and most of the slots of
// a beam's cache are hidden.
#include "kernels.h"

enum { MOST_KEYS = 4096, PARALLEL_WORK = 1 << 14 };

// For x ≤ 0. A NaN stays one.
INLINE __m512 exponential(__m512 x) {
  x = _mm512_max_ps(_mm512_set1_ps(-87), x);
  const __m512 power = _mm512_roundscale_ps(x * 1.44269504f, _MM_FROUND_TO_NEAREST_INT);
  const __m512 rest = x - power * 0.693359375f + power * 2.12194440e-4f;
  __m512 series = _mm512_set1_ps(1);
  UNROLLED for (int order = 7; order > 0; order--) series = 1 + series * (rest * (1.0f / order));
  return _mm512_scalef_ps(series, power);
}

// Lane i gets the sum of all lanes of `parts[i]`.
INLINE __m512 sum_each(__m512 parts[16]) {
  const __m512i even = _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0);
  const __m512i odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
  UNROLLED for (int count = 8; count > 0; count /= 2)
    UNROLLED for (int i = 0; i < count; i++)
      parts[i] = _mm512_permutex2var_ps(parts[2 * i], even, parts[2 * i + 1]) +
                 _mm512_permutex2var_ps(parts[2 * i], odd, parts[2 * i + 1]);
  return parts[0];
}

// One query of one head, over `count` visible `slots`, padded to whole vectors, with their `offsets`.
INLINE void attend_one(const int vectors, const Problem *problem, const float *query,
                       const float *keys, const float *values, const int32_t *slots,
                       const float *offsets, int64_t count, float *out) {
  const float scale = 1 / sqrtf(16 * vectors);
  float weights[MOST_KEYS];
  __m512 own[8], top = _mm512_set1_ps(-INFINITY), total = _mm512_setzero_ps();
  UNROLLED for (int v = 0; v < vectors; v++) own[v] = _mm512_loadu_ps(query + 16 * v) * scale;
  for (int64_t at = 0; at < count; at += 16) {
    __m512 parts[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) {
      const float *key = keys + slots[at + i] * problem->keys.time;
      parts[i] = own[0] * _mm512_loadu_ps(key);
      UNROLLED for (int v = 1; v < vectors; v++) parts[i] += own[v] * _mm512_loadu_ps(key + 16 * v);
    }
    const __m512 scores = sum_each(parts) + _mm512_loadu_ps(offsets + at);
    top = _mm512_max_ps(top, scores);
    _mm512_storeu_ps(weights + at, scores);
  }
  const float largest = _mm512_reduce_max_ps(top);
  for (int64_t at = 0; at < count; at += 16) {
    const __m512 some = exponential(_mm512_loadu_ps(weights + at) - largest);
    total = _mm512_mask_add_ps(total, first(count - at), total, some);
    _mm512_storeu_ps(weights + at, some);
  }
  UNROLLED for (int v = 0; v < vectors; v++) own[v] = _mm512_setzero_ps();
  for (int64_t at = 0; at < count; at++) {
    const float *value = values + slots[at] * problem->values.time;
    UNROLLED for (int v = 0; v < vectors; v++) own[v] += _mm512_loadu_ps(value + 16 * v) * weights[at];
  }
  const float share = count ? 1 / _mm512_reduce_add_ps(total) : 0;
  UNROLLED for (int v = 0; v < vectors; v++) _mm512_storeu_ps(out + 16 * v, own[v] * share);
}

INLINE const float *head_of(const View *view, int64_t sentence, int64_t head) {
  return view->data + sentence * view->sentence + head * view->head;
}

// The width is 16, 32, 64 or 128, and there are at most MOST_KEYS slots.
void team_attend(const Problem *p) {
  int32_t slots[MOST_KEYS];
  float offsets[MOST_KEYS];
  int64_t count = 0;
  const float *listed = NULL;
#pragma omp for schedule(static) collapse(2) nowait
  for (int64_t row = 0; row < p->rows; row++)
    for (int64_t head = 0; head < p->heads; head++) {
      const int64_t place = p->places ? p->places[row] : row, sentence = place / p->time;
      const float *mask = head_of(&p->mask, sentence, 0) + place % p->time * p->mask.time;
      if (mask != listed) {
        listed = mask, count = 0;
        for (int64_t slot = 0; slot < p->slots; slot++) {
          slots[count] = slot, offsets[count] = mask[slot];
          count += mask[slot] != -INFINITY;
        }
        for (int64_t at = count; at < whole_vectors(count); at++)
          slots[at] = slots[0], offsets[at] = -INFINITY;
      }
      const float *query = head_of(&p->queries, row / p->time, head) + row % p->time * p->queries.time;
#define ATTEND(vectors)                                                    \
  attend_one(vectors, p, query, head_of(&p->keys, sentence, head),         \
             head_of(&p->values, sentence, head), slots, offsets, count,   \
             p->out + (row * p->heads + head) * p->width)
      switch (p->width) {
        case 16: ATTEND(1); break;
        case 32: ATTEND(2); break;
        case 64: ATTEND(4); break;
        default: ATTEND(8);
      }
    }
}

void attend(const Problem *p) {
#pragma omp parallel if (p->rows * p->heads * p->slots * p->width >= PARALLEL_WORK)
  team_attend(p);
}
