// Attention in fp32 with its gradients, for sentences of at most a few hundred tokens.
#include "kernels.h"

enum { TILE_ROWS = 8, PARALLEL_WORK = 1 << 14 };

typedef struct {
  View queries, keys, values, out;
} Views;

// The width is a multiple of LANES. A mask without data hides nothing.
typedef struct {
  int64_t sentences, heads, time, slots, width;
  float *shares;  // (sentences, heads, time, slots padded to 16)
  View mask;
  Views own, gradients;
} Job;

// out = left · right, for whole vectors of `columns`. Only `left` has a stride for its columns.
static void multiply_small(const float *left, int64_t left_row, int64_t left_column, const float *right,
                           int64_t right_row, int64_t rows, int64_t inputs, int64_t columns, float *out,
                           int64_t out_row) {
  for (int64_t first = 0; first < rows; first += TILE_ROWS) {
    const float *lines[TILE_ROWS];
    UNROLLED for (int i = 0; i < TILE_ROWS; i++) lines[i] = left + least(first + i, rows - 1) * left_row;
    for (int64_t column = 0; column < columns; column += LANES) {
      Floats sums[TILE_ROWS];
      UNROLLED for (int i = 0; i < TILE_ROWS; i++) sums[i] = all(0);
      for (int64_t input = 0, at = 0; input < inputs; input++, at += left_column) {
        const Floats some = load(right + input * right_row + column);
        UNROLLED for (int i = 0; i < TILE_ROWS; i++) sums[i] = add_floats(sums[i], some, all(lines[i][at]));
      }
      UNROLLED for (int i = 0; i < TILE_ROWS; i++)
        if (first + i < rows) store(out + (first + i) * out_row + column, sums[i]);
    }
  }
}

// (time, stride) `out` = `left` · `right`ᵀ, for one head of each. It is 0 past the last slot.
static void compare(const Job *job, const float *left, int64_t left_row, const float *right, int64_t right_row,
                    float *out, int64_t stride) {
  _Alignas(64) float turned[job->width * stride];
  for (int64_t slot = 0; slot < stride; slot += LANES)
    for (int64_t at = 0; at < job->width; at += LANES) {
      Floats square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++)
        square[i] = slot + i < job->slots ? load(right + (slot + i) * right_row + at) : all(0);
      transpose(square);
      UNROLLED for (int i = 0; i < LANES; i++) store(turned + (at + i) * stride + slot, square[i]);
    }
  multiply_small(left, left_row, 1, turned, stride, job->time, job->width, stride, out, stride);
}

INLINE void softmax(float *row, const float *mask, int64_t slots, float scale) {
  Floats top = all(-INFINITY), total = all(0);
  for (int64_t at = 0; at < slots; at += LANES) {
    const Floats some = load(row + at) * scale + (mask ? load_first(slots - at, mask + at) : all(0));
    store(row + at, some);
    top = larger(top, first_or(slots - at, some, all(-INFINITY)));
  }
  const float largest = largest_of(top);
  for (int64_t at = 0; at < slots; at += LANES) {
    const Floats some = keep_first(slots - at, chance(load(row + at) - largest));
    store(row + at, some);
    total += some;
  }
  const float share = 1 / sum_of(total);
  for (int64_t at = 0; at < slots; at += LANES) store(row + at, load(row + at) * share);
}

#define HEAD(view) head_of(&job->view, sentence, head), job->view.time
#define EACH_HEAD                                                                                      \
  const int64_t time = job->time, slots = job->slots, width = job->width, stride = padded(slots, 16);  \
  const float scale = 1 / sqrtf(width);                                                                \
  const int64_t count = job->sentences * job->heads;                                                   \
  _Pragma("omp parallel for schedule(static) if (count * time * slots * width >= PARALLEL_WORK)")      \
  for (int64_t item = 0; item < count; item++)

void attention_forward(const Job *job) {
  EACH_HEAD {
    const int64_t sentence = item / job->heads, head = item % job->heads;
    const float *mask = job->mask.data ? head_of(&job->mask, sentence, head) : NULL;
    float *shares = job->shares + item * time * stride;
    compare(job, HEAD(own.queries), HEAD(own.keys), shares, stride);
    for (int64_t row = 0; row < time; row++)
      softmax(shares + row * stride, mask ? mask + row * job->mask.time : NULL, slots, scale);
    multiply_small(shares, stride, 1, HEAD(own.values), time, slots, width, HEAD(own.out));
  }
}

// From the gradient of the output to the other three.
void attention_backward(const Job *job) {
  EACH_HEAD {
    const int64_t sentence = item / job->heads, head = item % job->heads;
    const float *shares = job->shares + item * time * stride;
    _Alignas(64) float scores[time * stride];
    compare(job, HEAD(gradients.out), HEAD(own.values), scores, stride);
    for (int64_t row = 0; row < time * stride; row += stride) {
      Floats sums = all(0);
      for (int64_t at = row; at < row + slots; at += LANES) sums += load(scores + at) * load(shares + at);
      const float mean = sum_of(sums);
      for (int64_t at = row; at < row + slots; at += LANES)
        store(scores + at, (load(scores + at) - mean) * scale * load(shares + at));
    }
    multiply_small(shares, 1, stride, HEAD(gradients.out), slots, time, width, HEAD(gradients.values));
    multiply_small(scores, stride, 1, HEAD(own.keys), time, slots, width, HEAD(gradients.queries));
    multiply_small(scores, 1, stride, HEAD(own.queries), slots, time, width, HEAD(gradients.keys));
  }
}
