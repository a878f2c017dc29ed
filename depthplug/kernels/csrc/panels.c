// Laying weights out in panels, and reading them back.
#include "kernels.h"

INLINE uint32_t *column_of(uint32_t *panels, int64_t words, int64_t output) {
  return panels + output / PANEL * PANEL * words + output % PANEL;
}

INLINE const uint32_t *column_in(const Matrix *matrix, int64_t output) {
  return matrix->panels[output / PANEL] + output % PANEL;
}

// (outputs, inputs) fp32 `weights` into zeroed `panels`. With `scales`, they are rounded to int8.
void pack(const float *weights, int64_t outputs, int64_t inputs, int64_t words, uint32_t *panels, float *scales) {
#pragma omp parallel for schedule(static)
  for (int64_t output = 0; output < outputs; output++) {
    const float *row = weights + output * inputs;
    uint32_t *column = column_of(panels, words, output);
    if (!scales) {
      for (int64_t at = 0; at < inputs; at++) memcpy(column + at * PANEL, row + at, 4);
      continue;
    }
    Floats top = all(1e-20f), poison = all(0);
    for (int64_t at = 0; at < inputs; at += LANES) {
      const Floats some = load_first(inputs - at, row + at);
      top = larger(top, magnitude(some)), poison += some - some;
    }
    const float scale = scales[output] = (largest_of(top) + sum_of(poison)) / 127;
    for (int64_t at = 0; at < inputs; at += LANES) {
      uint32_t bytes[LANES / 4];
      store_bytes(bytes, as_integers(load_first(inputs - at, row + at) / scale));
      for (int word = 0; word < LANES / 4; word++) column[(at / 4 + word) * PANEL] = bytes[word];
    }
  }
}

// Some of a matrix's `outputs` into zeroed `panels`.
void select_outputs(const Matrix *matrix, const int64_t *outputs, int64_t count, uint32_t *panels) {
#pragma omp parallel for schedule(static, 4 * PANEL)
  for (int64_t output = 0; output < count; output++) {
    const uint32_t *from = column_in(matrix, outputs[output]);
    uint32_t *to = column_of(panels, matrix->words, output);
    for (int64_t word = 0; word < matrix->words; word++) to[word * PANEL] = from[word * PANEL];
  }
}

// Fills in the `starts` of an int8 matrix.
void sum_weights(const Matrix *matrix) {
  const Floats ones = (Floats)all_words(0x01010101);
#pragma omp parallel for schedule(static)
  for (int64_t output = 0; output < matrix->outputs; output += LANES) {
    const uint32_t *column = column_in(matrix, output);
    Floats sums = all(0);
    for (int64_t word = 0; word < matrix->words; word++) sums = add_bytes(sums, load(column + word * PANEL), ones);
    store(matrix->starts + output, sums);
    for (int lane = 0; lane < LANES; lane++) matrix->starts[output + lane] *= -ZERO;
  }
}

// One output's weights in fp32, which for a table of embeddings is a token's.
void copy_row(const Matrix *matrix, int64_t output, float *to) {
  const uint32_t *column = column_in(matrix, output);
  if (!matrix->scales) {
    for (int64_t at = 0; at < matrix->inputs; at++) memcpy(to + at, column + at * PANEL, 4);
    return;
  }
  const float scale = matrix->scales[output];
  for (int64_t at = 0; at < matrix->inputs; at++) to[at] = scale * ((const int8_t *)(column + at / 4 * PANEL))[at % 4];
}
