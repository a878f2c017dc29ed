// Attention in fp32 for a few queries, over a list of the keys that they all see.
#include "kernels.h"

enum { TOGETHER = 4 };  // So many queries share the work of widening fp16.

// `count` features, which are a multiple of 16, as a memory holds them.
void copy_pairs(const float *from, int64_t count, int64_t halves, float *to) {
  if (!halves) memcpy(to, from, 4 * count);
  else for (int64_t at = 0; at < count; at += LANES) store_halves((uint16_t *)to + at, load(from + at));
}

INLINE Floats features_at(const int halves, const float *pair, int64_t at) {
  return halves ? load_halves((const uint16_t *)pair + at) : load(pair + at);
}

// A batch's memories outgrow the caches. So a head fetches its values while it reads its keys, and
// then the next head's keys.
INLINE void fetch(const int vectors, const int halves, const float *pair, int64_t at) {
  UNROLLED for (int line = 0; line < LANES * vectors >> halves; line += 16) __builtin_prefetch(pair + (at >> halves) + line, 0, 2);
}

// Lanes take turns among the `queries`. This gives each the largest of its query's lanes.
INLINE Floats largest_by_query(const int queries, Floats some) {
  if (queries == 1) return all(largest_of(some));
  float twice[2 * LANES];
  store(twice, some), store(twice + LANES, some);
  UNROLLED for (int at = queries; at < LANES; at += queries) some = larger(some, load(twice + at));
  return some;
}

// One head, whose queries and results start where they are given, and whose pairs at `first`.
// `distances` is its row of the position bias.
// A query's sums have one order, whatever the others are, so that drafting changes no bit.
INLINE void attend_head(const int vectors, const int halves, const int queries, const Seen *seen, int64_t first,
                        const float *distances, Queries given) {
  const float scale = 1 / sqrtf(LANES * vectors);
  const int64_t count = seen->count, scored = count * queries;
  float weights[padded(scored + 1, LANES)];
  Floats own[TOGETHER][128 / LANES], top = all(-INFINITY), totals[TOGETHER];
  UNROLLED for (int q = 0; q < queries; q++)
    UNROLLED for (int v = 0; v < vectors; v++) own[q][v] = load(given.in + q * given.stride + LANES * v) * scale;
  for (int64_t at = 0; at < scored; at += LANES) {
    Floats parts[LANES] = {0};
    UNROLLED for (int i = 0; i < LANES; i += queries) {
      const float *key = seen->pairs[at / queries + i / queries];
      fetch(vectors, halves, key, seen->features + first);
      UNROLLED for (int v = 0; v < vectors; v++) {
        const Floats some = features_at(halves, key, first + LANES * v);
        UNROLLED for (int q = 0; q < queries; q++) parts[i + q] = add_floats(parts[i + q], own[q][v], some);
      }
    }
    Floats scores = sum_each(parts);
    if (distances) scores += load(distances - least(seen->reach + MARGIN, -least(at - seen->own, seen->reach)));
    top = larger(top, scores = first_or(scored - at, scores, all(-INFINITY)));
    store(weights + at, scores);
  }
  top = largest_by_query(queries, top);
  for (int64_t at = 0; at < scored; at += LANES) store(weights + at, exponential(load(weights + at) - top));
  const int held = queries == 1 || vectors < VECTORS ? vectors : VECTORS;  // as fit into the registers
  for (int64_t from = first; from < first + LANES * vectors; from += LANES * held) {
    UNROLLED for (int q = 0; q < queries; q++) {
      totals[q] = all(count ? 0 : 1);
      UNROLLED for (int v = 0; v < held; v++) own[q][v] = all(0);
    }
    for (int64_t at = 0; at < count; at++) {
      fetch(held, halves, seen->pairs[at], from + LANES * vectors);
      UNROLLED for (int q = 0; q < queries; q++) {
        const Floats weight = all(weights[at * queries + q]);
        totals[q] += weight;
        UNROLLED for (int v = 0; v < held; v++)
          own[q][v] = add_floats(own[q][v], features_at(halves, seen->pairs[at], seen->features + from + LANES * v), weight);
      }
    }
    UNROLLED for (int q = 0; q < queries; q++)
      UNROLLED for (int v = 0; v < held; v++) store(given.out + q * seen->features * seen->group + from - first + LANES * v, own[q][v] * (1 / totals[q][0]));
  }
}

// The heads from `first` up to `end`, whose width is a multiple of 16 up to 128. Several queries have no `distances`.
void attend(const Seen *seen, int64_t width, int64_t first, int64_t end, Queries given) {
  for (int64_t at = seen->count; at % LANES; at++) seen->pairs[at] = seen->pairs[0];
  for (int64_t taken; given.count; given.count -= taken, given.in += taken * given.stride, given.out += taken * seen->features * seen->group) {
    taken = given.count >= TOGETHER && seen->halves && (width == 32 || width == 64) ? TOGETHER : 1;
    for (int64_t head = first; head < end; head++) {
      const int64_t shared = seen->group == 1 ? head : head / seen->group;
      const float *distances = seen->distances ? seen->distances + (2 * head + 1) * (seen->reach + MARGIN) : NULL;
      const Queries own = {given.in + head * width, given.out + head * width, given.count, given.stride};
#define HEAD(features, halves, queries) attend_head(features / LANES, halves, queries, seen, shared * width, distances, own)
#define ATTEND(features) seen->halves ? HEAD(features, 1, 1) : HEAD(features, 0, 1)
      if (taken > 1) width == 32 ? HEAD(32, 1, TOGETHER) : HEAD(64, 1, TOGETHER);
      else if (width == 16) ATTEND(16);
      else if (width == 32) ATTEND(32);
      else if (width == 64) ATTEND(64);
      else if (width == 128) ATTEND(128);
      else ATTEND(width);
    }
  }
}
