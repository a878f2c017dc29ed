// What training does row by row, in fp32: norms, dropout and the cross-entropy.
#include "kernels.h"

enum { PARALLEL_WORK = 1 << 14 };

// Layer norm if it has a `bias`, and else RMS norm.
typedef struct {
  int64_t rows, width;
  const float *in, *gain, *bias;
  double epsilon;
} Norm;

void norm_forward(const Norm *norm, float *out) {
  const int64_t width = norm->width;
#pragma omp parallel for schedule(static) if (norm->rows * width >= PARALLEL_WORK)
  for (int64_t row = 0; row < norm->rows; row++)
    normalise(norm->in + row * width, width, norm->bias != NULL, norm->gain, norm->bias, norm->epsilon, out + row * width);
}

// The gradients of the gain and the bias are added to (parts, 2, width) `sums`, each for some rows.
void norm_backward(const Norm *norm, const float *of_out, float *of_in, float *sums, int64_t parts) {
  const int64_t width = norm->width;
  const int centred = norm->bias != NULL;
#define EACH_VECTOR for (int64_t at = 0, real = width; at < width; at += LANES, real -= LANES)
#pragma omp parallel for schedule(static) if (norm->rows * width >= PARALLEL_WORK)
  for (int64_t part = 0; part < parts; part++)
    SHARED(((Team){part, parts, NULL}), row, norm->rows) {
      const float *in = norm->in + row * width, *given = of_out + row * width;
      float *of_gain = sums + 2 * part * width, *of_bias = of_gain + width;
      Floats total = all(0), squares = total, plain = total, along = total;
      if (centred) EACH_VECTOR total += load_first(real, in + at);
      const float mean = sum_of(total) / width;
      EACH_VECTOR {
        const Floats some = keep_first(real, load_first(real, in + at) - mean);
        const Floats pull = load_first(real, given + at) * load_first(real, norm->gain + at);
        squares += some * some, plain += pull, along += pull * some;
      }
      const float scale = 1 / sqrtf(sum_of(squares) / width + (float)norm->epsilon);
      const float shift = centred * sum_of(plain) / width, slope = sum_of(along) / width * scale;
      EACH_VECTOR {
        const Floats normed = (load_first(real, in + at) - mean) * scale, some = load_first(real, given + at);
        store_first(real, of_in + row * width + at, (some * load_first(real, norm->gain + at) - shift - normed * slope) * scale);
        store_first(real, of_gain + at, load_first(real, of_gain + at) + some * normed);
        store_first(real, of_bias + at, load_first(real, of_bias + at) + some);
      }
    }
}

// It drops an element if a hash of the `seed` and its place is among the `dropped` lowest of 2^16.
void dropout(const float *in, int64_t count, int64_t seed, int64_t dropped, float *out) {
  const float scale = 65536.f / (65536 - dropped);
  Bits lanes;
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
#pragma omp parallel for schedule(static) if (count >= PARALLEL_WORK)
  for (int64_t at = 0; at < count; at += LANES) {
    Bits hash = (lanes + (uint32_t)(at + seed)) * 0x9e3779b1;  // Then the last steps of MurmurHash3.
    hash = (hash ^ hash >> 16 ^ (uint32_t)(seed >> 32)) * 0x85ebca6b;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35;
    const Bits kept = (Bits)(hash >> 16 >= (uint32_t)dropped);
    store_first(count - at, out + at, load_first(count - at, in + at) * (Floats)((Bits)all(scale) & kept));
  }
}

// As `_chunk` of losses/cross_entropy.py: the gradient replaces the logits, and `terms` are (3, rows).
// A row's target has the share `gold` beside the `other` that every type has.
void cross_entropy(float *logits, const int64_t *targets, int64_t rows, int64_t width, double gold, double other,
                   float *terms) {
#pragma omp parallel for schedule(static) if (rows * width >= PARALLEL_WORK)
  for (int64_t row = 0; row < rows; row++) {
    float *own = logits + row * width;
    const float wanted = own[targets[row]];
    Floats top = all(-INFINITY), sums = all(0), total = sums;
    EACH_VECTOR {
      const Floats some = load_first(real, own + at);
      top = larger(top, first_or(real, some, top)), sums += some;
    }
    const float largest = largest_of(top);
    EACH_VECTOR {
      const Floats some = keep_first(real, chance(load_first(real, own + at) - largest));
      store_first(real, own + at, some);
      total += some;
    }
    const float share = 1 / sum_of(total), normaliser = largest - logf(share);
    EACH_VECTOR store_first(real, own + at, load_first(real, own + at) * share - (float)other);
    own[targets[row]] -= gold;
    terms[row] = normaliser - gold * wanted - other * sum_of(sums);
    terms[rows + row] = normaliser - wanted;
    terms[2 * rows + row] = wanted == largest;
  }
}
