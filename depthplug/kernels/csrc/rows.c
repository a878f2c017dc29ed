// Norms, rotations and activations, each of one row of fp32 states.
#include "kernels.h"

// Layer norm if `centred`, and else RMS norm. The `gain` and the `bias` may be null.
void normalise(const float *in, int64_t width, int centred, const float *gain, const float *bias,
               float epsilon, float *out) {
  Floats sums = all(0), squares = sums;
  for (int64_t at = 0; centred && at < width; at += LANES) sums += load_first(width - at, in + at);
  const Floats mean = all(sum_of(sums) / width);
  for (int64_t at = 0; at < width; at += LANES) {
    const Floats some = keep_first(width - at, load_first(width - at, in + at) - mean);
    squares += some * some;
  }
  const float scale = 1 / sqrtf(sum_of(squares) / width + epsilon);
  for (int64_t at = 0; at < width; at += LANES) {
    const int64_t real = width - at;
    const Floats normed = (load_first(real, in + at) - mean) * scale;
    store_first(real, out + at, add_floats(bias ? load_first(real, bias + at) : all(0), normed,
                                           gain ? load_first(real, gain + at) : all(1)));
  }
}

// One head, by a row of the table of nn/rotary.py.
void rotate(const float *in, int64_t width, const float *factors, float *out) {
  for (int64_t half = width / 2, at = 0; at < half; at += LANES) {
    const int64_t real = half - at;
    const Floats first = load_first(real, in + at), second = load_first(real, in + half + at);
    const Floats cosine = load_first(real, factors + at), sine = load_first(real, factors + width + half + at);
    store_first(real, out + at, first * cosine - second * sine);
    store_first(real, out + half + at, second * cosine + first * sine);
  }
}

INLINE Floats with_sign(Floats size, Floats of) { return (Floats)((Words)size | ((Words)of & (Words)all(-0.0f))); }

INLINE Floats tangent(Floats x) {
  const Floats small = exponential(-2 * magnitude(x));
  return with_sign((1 - small) / (1 + small), x);
}

// Abramowitz and Stegun 1964, formula 7.1.26, whose error is at most 1.5e-7.
INLINE Floats error_function(Floats x) {
  const Floats t = 1 / (1 + 0.3275911f * magnitude(x));
  const Floats series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  return with_sign(magnitude(1 - series * exponential(-x * x)), x);
}

void activate(int64_t function, const float *in, int64_t width, float *out) {
  for (int64_t at = 0; at < width; at += LANES) {
    Floats x = load_first(width - at, in + at);
    switch (function) {
      case RELU: x = larger(all(0), x); break;
      case GELU: x *= 0.5f + 0.5f * error_function(x * 0.707106781f); break;
      case GELU_TANH: x *= 0.5f + 0.5f * tangent(0.797884561f * (x + 0.044715f * x * x * x)); break;
      case SWISH: x *= 0.5f + 0.5f * tangent(0.5f * x); break;
      case SIGMOID: x = 0.5f + 0.5f * tangent(0.5f * x); break;
      default: x = tangent(x);
    }
    store_first(width - at, out + at, x);
  }
}
