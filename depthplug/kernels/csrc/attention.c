// Attention in fp32 for short queries. It reads no key that the mask hides, and most of the slots of
// a beam's cache are hidden.
#include "kernels.h"

enum { MOST_KEYS = 4096, PARALLEL_WORK = 1 << 14 };

// One query of one head, over `count` visible `slots`, padded to whole vectors, with their `offsets`.
INLINE void attend_one(const int vectors, const Problem *problem, const float *query,
                       const float *keys, const float *values, const int32_t *slots,
                       const float *offsets, int64_t count, float *out) {
  const float scale = 1 / sqrtf(LANES * vectors);
  float weights[MOST_KEYS];
  Floats own[128 / LANES], top = all(-INFINITY), total = all(0);
  UNROLLED for (int v = 0; v < vectors; v++) own[v] = load(query + LANES * v) * scale;
  for (int64_t at = 0; at < count; at += LANES) {
    Floats parts[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
      const float *key = keys + slots[at + i] * problem->keys.time;
      parts[i] = own[0] * load(key);
      UNROLLED for (int v = 1; v < vectors; v++) parts[i] += own[v] * load(key + LANES * v);
    }
    const Floats scores = sum_each(parts) + load(offsets + at);
    top = larger(top, scores);
    store(weights + at, scores);
  }
  const float largest = largest_of(top);
  for (int64_t at = 0; at < count; at += LANES) {
    const Floats some = exponential(load(weights + at) - largest);
    total += keep_first(count - at, some);
    store(weights + at, some);
  }
  UNROLLED for (int v = 0; v < vectors; v++) own[v] = all(0);
  for (int64_t at = 0; at < count; at++) {
    const float *value = values + slots[at] * problem->values.time;
    UNROLLED for (int v = 0; v < vectors; v++) own[v] += load(value + LANES * v) * weights[at];
  }
  const float share = count ? 1 / sum_of(total) : 0;
  UNROLLED for (int v = 0; v < vectors; v++) store(out + LANES * v, own[v] * share);
}

// The width is a multiple of 16 up to 128, and there are at most MOST_KEYS slots.
void attend_rows(Team team, const Problem *p) {
  int32_t slots[MOST_KEYS];
  float offsets[MOST_KEYS];
  int64_t count = -1;
  const float *listed = NULL;
  SHARED(team, item, p->rows * p->heads) {
    const int64_t row = item / p->heads, head = item % p->heads;
    const int64_t place = p->places ? p->places[row] : row, sentence = place / p->time;
    const float *mask = p->mask.data ? head_of(&p->mask, sentence, 0) + place % p->time * p->mask.time : NULL;
    if (mask != listed || count < 0) {
      listed = mask, count = 0;
      for (int64_t slot = 0; slot < p->slots; slot++) {
        slots[count] = slot, offsets[count] = mask ? mask[slot] : 0;
        count += offsets[count] != -INFINITY;
      }
      for (int64_t at = count; at < padded(count, LANES); at++)
        slots[at] = slots[0], offsets[at] = -INFINITY;
    }
    if (mask && p->mask.head)  // Each head has its own offsets, but all hide the same slots.
      for (int64_t at = 0; at < count; at++) offsets[at] = mask[head * p->mask.head + slots[at]];
    const float *query = head_of(&p->queries, row / p->time, head) + row % p->time * p->queries.time;
#define ATTEND(features)                                                   \
attend_one(features / LANES, p, query, head_of(&p->keys, sentence, head), \
           head_of(&p->values, sentence, head), slots, offsets, count,   \
           p->out + (row * p->heads + head) * p->width)
    switch (p->width) {
      case 16: ATTEND(16); break;
      case 32: ATTEND(32); break;
      case 64: ATTEND(64); break;
      case 128: ATTEND(128); break;
      default: ATTEND(p->width);
    }
  }
}

void attend(const Problem *p) {
#pragma omp parallel if (p->rows * p->heads * p->slots * p->width >= PARALLEL_WORK)
  attend_rows(ALL_THREADS(NULL), p);
}
