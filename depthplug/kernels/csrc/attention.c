// Attention in fp32 for one query, over a list of the keys that it sees.
#include "kernels.h"

// One head, whose features start at `first`. `distances` is its row of the position bias.
INLINE void attend_head(const int vectors, const Seen *seen, int64_t first, const float *distances,
                        const float *query, float *out) {
  const float scale = 1 / sqrtf(LANES * vectors);
  const int64_t count = seen->count;
  float weights[padded(count + 1, LANES)];
  Floats own[128 / LANES], top = all(-INFINITY), total = all(0);
  UNROLLED for (int v = 0; v < vectors; v++) own[v] = load(query + first + LANES * v) * scale;
  for (int64_t at = 0; at < count; at += LANES) {
    Floats parts[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
      const float *key = seen->pairs[at + i] + first;
      parts[i] = own[0] * load(key);
      UNROLLED for (int v = 1; v < vectors; v++) parts[i] += own[v] * load(key + LANES * v);
    }
    Floats scores = sum_each(parts);
    if (distances) scores += load(distances - least(seen->reach + MARGIN, -least(at - seen->own, seen->reach)));
    top = larger(top, scores = first_or(count - at, scores, all(-INFINITY)));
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
    const float *value = seen->pairs[at] + seen->features + first;
    UNROLLED for (int v = 0; v < vectors; v++) own[v] += load(value + LANES * v) * weights[at];
  }
  const float share = count ? 1 / sum_of(total) : 0;
  UNROLLED for (int v = 0; v < vectors; v++) store(out + first + LANES * v, own[v] * share);
}

// The heads from `first` up to `end`, whose width is a multiple of 16 up to 128.
void attend(const Seen *seen, int64_t width, int64_t first, int64_t end, const float *query, float *out) {
  for (int64_t at = seen->count; at % LANES; at++) seen->pairs[at] = seen->pairs[0];
  for (int64_t head = first; head < end; head++) {
    const float *distances = seen->distances ? seen->distances + (2 * head + 1) * (seen->reach + MARGIN) : NULL;
#define ATTEND(features) attend_head(features / LANES, seen, head * width, distances, query, out)
    switch (width) {
      case 16: ATTEND(16); break;
      case 32: ATTEND(32); break;
      case 64: ATTEND(64); break;
      case 128: ATTEND(128); break;
      default: ATTEND(width);
    }
  }
}
