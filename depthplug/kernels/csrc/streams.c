// The operations of nn/stream_ops.py, each on one token's fp32 states.
#include "kernels.h"

float inverse_rms(const float *in, int64_t width) { return 1 / sqrtf(dot(in, in, width) / width + 1e-6f); }

// `weights` has a row for each of the `outputs`.
void rms_times(const float *in, int64_t width, const float *weights, int64_t outputs, float *out) {
  const float factor = inverse_rms(in, width);
  for (int64_t output = 0; output < outputs; output++) out[output] = dot(in, weights + output * width, width) * factor;
}

// Scales each line of a square to sum 1. Lines start `apart`, and their numbers are `next` to each other.
INLINE void scale_lines(float *square, int64_t size, int64_t apart, int64_t next) {
  for (float *line = square; line < square + size * apart; line += apart) {
    float sum = 0;
    for (int64_t at = 0; at < size; at++) sum += line[at * next];
    for (int64_t at = 0; at < size; at++) line[at * next] *= 1 / sum;
  }
}

// Takes each line's largest logit off it.
static void lower_lines(float *square, int64_t size, int64_t apart, int64_t next) {
  for (float *line = square; line < square + size * apart; line += apart) {
    float top = -INFINITY;
    for (int64_t at = 0; at < size; at++) top = line[at * next] > top ? line[at * next] : top;
    for (int64_t at = 0; at < size; at++) line[at * next] -= top;
  }
}

// The first round is on logarithms. After it no line can vanish.
INLINE void sinkhorn_of(const int64_t size, const float *logits, int64_t rounds, float *out) {
  const int64_t count = size * size;
  float square[padded(count, LANES)];
  memcpy(square, logits, 4 * count);
  lower_lines(square, size, size, 1);
  for (float *row = square; row < square + count; row += size) {
    float sum = 0;
    for (int64_t at = 0; at < size; at++) sum += expf(row[at]);
    for (int64_t at = 0; at < size; at++) row[at] -= logf(sum);
  }
  lower_lines(square, size, 1, size);
  for (int64_t at = 0; at < count; at += LANES) store(square + at, chance(load_first(count - at, square + at)));
  scale_lines(square, size, 1, size);
  for (int64_t round = 1; round < rounds; round++) scale_lines(square, size, size, 1), scale_lines(square, size, 1, size);
  memcpy(out, square, 4 * count);
}

void sinkhorn(const float *logits, int64_t size, int64_t rounds, float *out) {
  if (size == 4) sinkhorn_of(4, logits, rounds, out);
  else sinkhorn_of(size, logits, rounds, out);
}

// The sum of `count` parts, each times its share. The shares are a `stride` apart.
void mix(const float *const *parts, int64_t count, int64_t width, const float *shares, int64_t stride, float *out) {
  for (int64_t at = 0; at < width; at += LANES) {
    Floats sums = all(0);
    for (int64_t part = 0; part < count; part++)
      sums = add_floats(sums, load_first(width - at, parts[part] + at), all(shares[part * stride]));
    store_first(width - at, out + at, sums);
  }
}

// It overwrites the `scales`.
void weigh(const float *const *sources, int64_t count, int64_t width, const float *query, float *scales, float *out) {
  float top = -INFINITY;
  for (int64_t one = 0; one < count; one++) {
    scales[one] = scales[one] == 0 ? -INFINITY : scales[one] * dot(sources[one], query, width);
    top = scales[one] > top ? scales[one] : top;
  }
  Floats sums = all(0);
  for (int64_t at = 0; at < count; at += LANES) {
    const Floats some = keep_first(count - at, chance(load_first(count - at, scales + at) - top));
    store_first(count - at, scales + at, some), sums += some;
  }
  const float share = 1 / sum_of(sums);
  for (int64_t one = 0; one < count; one++) scales[one] *= share;
  mix(sources, count, width, scales, 1, out);
}
