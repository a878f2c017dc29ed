// Matrix products in fp32 and int8. The second rounds each row, multiplies and rescales in one call.
//
// A row is a run of 32-bit words, each one float or four bytes. A matrix is packed in panels of
// outputs, word by word. x86 multiplies unsigned by signed bytes, so int8 weights are stored plus
// 128, and 128 times each row's sum is taken off again.
#include "kernels.h"

enum { PANEL = LANES * VECTORS, LINE = 16 };  // The second is the words in a cache line.
enum { TILE_ROWS = 6, CACHED_WORDS = LANES << 13, PARALLEL_WORDS = 1 << 14 };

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
#pragma omp parallel for schedule(static)
  for (int64_t start = 0; start < outputs; start += PANEL)
    for (int64_t at = start; at < start + PANEL; at += LANES)
      for (int64_t word = 0; word < words; word++) {
        const Words column = gather_first(outputs - at, values + at * words + word, words);
        store(panels + start * words + word * PANEL + at - start, (Floats)(column ^ all_words(flip)));
      }
}

static Rounding round_row(const float *states, uint32_t *words, int64_t inputs) {
  Floats top = all(0), poison = top;
  for (int64_t at = 0; at < inputs; at += LANES) {
    const Floats some = load_first(inputs - at, states + at);
    top = larger(top, magnitude(some));
    poison += some - some;  // A maximum would lose a NaN.
  }
  const float largest = largest_of(top) + sum_of(poison);
  const Floats factor = all(largest > 1e-30f ? LEVELS / largest : 0);
  Words sum = all_words(0);
  for (int64_t at = 0; at < padded(inputs, 16); at += LANES) {
    const Words levels = as_integers(load_first(inputs - at, states + at) * factor);
    sum = add_words(sum, levels);
    store_bytes(words + at / 4, levels);
  }
  return (Rounding){largest / LEVELS, (int32_t)(-128u * (uint32_t)sum_of_words(sum))};
}

// `count` rows by the panel at output `start`. For each word, it also fetches `step` from `ahead`.
INLINE void tile(const int int8, const int count, const Matrix *matrix, int64_t start,
                 const uint32_t *rows, const Rounding *roundings, Output out, const uint32_t *ahead,
                 const int step) {
  const int64_t words = matrix->words;
  const uint32_t *panel = matrix->panels + start * words;
  Floats sums[TILE_ROWS][VECTORS];
  UNROLLED for (int row = 0; row < count; row++)
    UNROLLED for (int v = 0; v < VECTORS; v++)
      sums[row][v] = (Floats)all_words(int8 ? roundings[row].start : 0);
  for (int64_t word = 0; word < words; word++, panel += PANEL, ahead += step) {
    Floats weights[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; v++) {
      weights[v] = load(panel + LANES * v);
      if (LINE * v < step) __builtin_prefetch(ahead + LINE * v, 0, 2);
    }
    UNROLLED for (int row = 0; row < count; row++) {
      const Floats state = (Floats)all_words(rows[row * words + word]);
      UNROLLED for (int v = 0; v < VECTORS; v++)
        sums[row][v] = (int8 ? add_bytes : add_floats)(sums[row][v], weights[v], state);
    }
  }
  UNROLLED for (int v = 0; v < VECTORS; v++) {
    const int64_t at = start + LANES * v, real = matrix->outputs - at;
    const Floats bias = load_first(real, matrix->bias + at);
    UNROLLED for (int row = 0; row < count; row++) {
      Floats sum = sums[row][v];
      if (int8) sum = as_floats((Words)sum) * load_first(real, matrix->scales + at) * roundings[row].scale;
      sum += bias;
      if (out.relu) sum = larger(all(0), sum);
      const Output here = from(out, row * matrix->outputs + at);
      if (out.addend) sum += load_first(real, here.addend);
      store_first(real, here.data, sum);
    }
  }
}

// A lone tile waits for memory, and fetches its own panel. Full ones fetch a quarter of the next.
INLINE void tiles(const int int8, const Matrix *matrix, int64_t start, const uint32_t *rows,
                  const Rounding *roundings, int64_t count, Output out) {
  const int64_t words = matrix->words;
  const uint32_t *panel = matrix->panels + start * words, *soon = panel + 64 * LINE;
  for (int64_t row = 0; row < count; row += TILE_ROWS) {
#define TILE(size, ahead, step)                                                     \
  tile(int8, size, matrix, start, rows + row * words, int8 ? roundings + row : NULL, \
       from(out, row * matrix->outputs), ahead, step)
    switch (count - row) {
      case 1: TILE(1, soon, PANEL); break;
      case 2: TILE(2, soon, PANEL); break;
      case 3: TILE(3, soon, PANEL); break;
      case 4: TILE(4, soon, PANEL); break;
      case 5: TILE(5, soon, PANEL); break;
      default: TILE(6, panel + (PANEL + row / TILE_ROWS % 4 * PANEL / 4) * words, PANEL / 4);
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
