// Matrix products in fp32 and int8. The second rounds each row, multiplies and rescales in one call.
//
// Threads share the outputs in groups. While a thread works on one group it fetches its next,
// and at its last the first of the next matrix, as few rows only ever wait for the weights.
#include "kernels.h"

enum { GROUP = LANES * VECTORS, TILE_ROWS = 6, CACHED_WORDS = LANES << 13, PARALLEL_WORDS = 1 << 15 };
enum { FEW_ROWS = 6 };  // Each thread rounds so few for itself, which spares the team a meeting.

// Rows for a tile. Rounded ones lie a cache line apart, so that they do not all fall into one set.
typedef struct {
  const uint32_t *words;
  const float *scales;
  int64_t stride, count;
} Rows;

INLINE int64_t rounded_bytes(int64_t words, int64_t count) { return padded(count, 32) * (words + PANEL + 1) * 4; }

// In bytes, a multiple of 64.
int64_t product_scratch(int64_t words, int64_t count, int64_t threads) {
  return rounded_bytes(words, count) * (count <= FEW_ROWS ? threads : 1);
}

#ifdef MOST_OF_TWO
// Returns the row's scale, and stores its zero after its words.
//
// Bytes of 7 bits would be safe, but cost T5 a point of BLEU. So the row's least state becomes 0, and its
// largest sum of neighbours sets the scale. If the row fits better upside down, the scale is negative.
static float round_row(const float *states, int64_t inputs, uint32_t *words, int64_t count) {
  Floats up = all(0), down = up, two_up = up, two_down = up, poison = up;
  for (int64_t at = 0; at < inputs; at += LANES) {
    const Floats some = load_first(inputs - at, states + at);
    const Floats two = some + load_first(inputs - at - 1, states + at + 1);
    up = larger(up, some), down = larger(down, -some);
    two_up = larger(two_up, two), two_down = larger(two_down, -two);
    poison += some - some;  // A maximum would lose a NaN.
  }
  const float above = largest_of(up), below = largest_of(down);
  const float upright = largest_of(two_up) + 2 * below, turned = largest_of(two_down) + 2 * above;
  const float span = (upright <= turned ? upright : turned) + sum_of(poison);
  const float levels = (upright <= turned ? 1 : -1) * (MOST_OF_TWO - 6);  // The rest is room for rounding.
  const Floats factor = all(span > 1e-30f ? levels / span : 0);
  const Words zero = as_integers((upright <= turned ? below : -above) * factor);
  for (int64_t at = 0; at < 4 * count; at += LANES)
    store_bytes(words + at / 4, add_words(as_integers(load_first(inputs - at, states + at) * factor), zero));
  store(words + count, (Floats)zero);
  return span / levels;
}
#else
// Returns the row's scale.
static float round_row(const float *states, int64_t inputs, uint32_t *words, int64_t count) {
  Floats top = all(0), poison = top;
  for (int64_t at = 0; at < inputs; at += LANES) {
    const Floats some = load_first(inputs - at, states + at);
    top = larger(top, magnitude(some));
    poison += some - some;  // A maximum would lose a NaN.
  }
  const float largest = largest_of(top) + sum_of(poison);
  const Floats factor = all(largest > 1e-30f ? LEVELS / largest : 0);
  for (int64_t at = 0; at < 4 * count; at += LANES) {
    const Words levels = as_integers(load_first(inputs - at, states + at) * factor);
    store_bytes(words + at / 4, add_words(levels, all_words(ZERO)));
  }
  return largest / LEVELS;
}
#endif

// Writes the `sums` of one row, for the outputs from `at` on.
INLINE void finish(const int int8, Floats sums, const Matrix *matrix, int64_t at, Rows rows, int64_t row, Output out) {
  const int64_t real = matrix->outputs - at, place = row * matrix->outputs + at;
  if (int8) {
    Words starts = (Words)load(matrix->starts + at);
#ifdef MOST_OF_TWO
    starts = times_words(starts, (Words)load(rows.words + row * rows.stride + matrix->words));
#endif
    const Floats whole = as_floats(add_words((Words)sums, starts));
    sums = add_floats(load(matrix->bias + at), whole * load(matrix->scales + at), all(rows.scales[row]));
  } else {
    sums += load(matrix->bias + at);
  }
  if (out.relu) sums = larger(all(0), sums);
  if (out.addend) sums += load_first(real, out.addend + place);
  store_first(real, out.data + place, sums);
}

// `count` rows from `first` on, by the group at `start`. For each word, it fetches `step` from `ahead`.
INLINE void tile(const int int8, const int count, const Matrix *matrix, int64_t start, Rows rows,
                 int64_t first, Output out, const uint32_t *ahead, const int step) {
  const uint32_t *columns[VECTORS], *states = rows.words + first * rows.stride;
  const int64_t words = matrix->words;
  Floats sums[TILE_ROWS][VECTORS];
  UNROLLED for (int v = 0; v < VECTORS; v++) {
    columns[v] = matrix->panels[start / PANEL + LANES * v / PANEL] + LANES * v % PANEL;
    UNROLLED for (int row = 0; row < count; row++) sums[row][v] = all(0);
  }
  for (int64_t word = 0; word < words; word++, ahead += step) {
    Floats weights[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; v++) {
      weights[v] = load(columns[v] + word * PANEL);
      if (PANEL * v < step) __builtin_prefetch(ahead + PANEL * v, 0, 2);
    }
    UNROLLED for (int row = 0; row < count; row++) {
      const Floats state = (Floats)all_words(states[row * rows.stride + word]);
      UNROLLED for (int v = 0; v < VECTORS; v++)
        sums[row][v] = (int8 ? add_bytes : add_floats)(sums[row][v], weights[v], state);
    }
  }
  const Matrix own = *matrix;  // A store could change the original, for all that the compiler knows.
  UNROLLED for (int row = 0; row < count; row++)
    UNROLLED for (int v = 0; v < VECTORS; v++) finish(int8, sums[row][v], &own, start + LANES * v, rows, first + row, out);
}

// A lone tile fetches all of the next group, and a full one a quarter.
INLINE void tiles(const int int8, const Matrix *matrix, int64_t start, Rows rows, Output out, const uint32_t *next) {
  for (int64_t row = 0; row < rows.count; row += TILE_ROWS) {
#define TILE(size, ahead, step) tile(int8, size, matrix, start, rows, row, out, ahead, step)
    switch (rows.count - row) {
      case 1: TILE(1, next, GROUP); break;
      case 2: TILE(2, next, GROUP); break;
      case 3: TILE(3, next, GROUP); break;
      case 4: TILE(4, next, GROUP); break;
      case 5: TILE(5, next, GROUP); break;
      default: TILE(6, next + row / TILE_ROWS % 4 * GROUP / 4 * matrix->words, GROUP / 4);
    }
  }
}

#ifdef __AMX_INT8__
#include "amx.h"
#endif

static const uint32_t *first_group(Team team, const Matrix *matrix) {
  const int64_t groups = padded(matrix->outputs, GROUP) / GROUP;
  return matrix->panels[groups * team.member / team.size * GROUP / PANEL];
}

static void multiply_block(Team team, const Matrix *matrix, Rows rows, Output out, const Matrix *next) {
  const int64_t groups = padded(matrix->outputs, GROUP) / GROUP;
#ifdef __AMX_INT8__
  const int by_amx = matrix->scales && rows.count >= AMX_ROWS;
  if (by_amx) start_amx();
#endif
  SHARED(team, group, groups) {
    const int64_t start = group * GROUP;
    const uint32_t *ahead = group + 1 < group_end ? matrix->panels[(start + GROUP) / PANEL] : first_group(team, next);
#ifdef __AMX_INT8__
    if (by_amx) amx_tiles(matrix, start, rows, out, ahead);
    else
#endif
    if (matrix->scales) tiles(1, matrix, start, rows, out, ahead);
    else tiles(0, matrix, start, rows, out, ahead);
  }
#ifdef __AMX_INT8__
  if (by_amx) _tile_release();
#endif
}

// (count, inputs) `states` to (count, outputs) `out`. The team will multiply by `next` after this.
void multiply(Team team, const Matrix *matrix, const float *states, int64_t count, Output out,
              void *scratch, const Matrix *next) {
  const int64_t words = matrix->words;
  Rows rows = {(const uint32_t *)states, states, words, count};
  if (matrix->scales) {
    const Team rounding = count <= FEW_ROWS ? ALONE : team;
    uint32_t *rounded = scratch + (count <= FEW_ROWS) * team.member * rounded_bytes(words, count);
    float *scales = (float *)rounded + padded(count, 32) * (words + PANEL);
    rows = (Rows){rounded, scales, words + PANEL, count};
    SHARED(rounding, row, count)
      scales[row] = round_row(states + row * matrix->inputs, matrix->inputs, rounded + row * rows.stride, words);
    meet(rounding);
  }
  const int64_t block = padded(count / (count * words / CACHED_WORDS + 1) + 1, matrix->scales ? 96 : TILE_ROWS);
  for (int64_t row = 0; row < count; row += block) {
    const int64_t place = row * matrix->outputs;
    const Rows some = {rows.words + row * rows.stride, rows.scales + row, rows.stride, least(block, count - row)};
    const Output part = {out.data + place, out.addend ? out.addend + place : NULL, out.relu};
    multiply_block(team, matrix, some, part, row + block < count ? matrix : next);
  }
}

// Returns 1 if memory ran out.
int product(const Matrix *matrix, const float *states, int64_t count, float *out) {
  const int64_t threads = count * matrix->outputs * matrix->words >= PARALLEL_WORDS ? omp_get_max_threads() : 1;
  void *scratch = malloc(64 + (matrix->scales ? product_scratch(matrix->words, count, threads) : 0));
  if (!scratch) return 1;
  _Alignas(64) atomic_long arrivals[8] = {0};  // on a cache line of its own
#pragma omp parallel if (threads > 1)
  multiply(ALL_THREADS(arrivals), matrix, states, count, (Output){out, NULL, 0}, aligned(scratch), matrix);
  free(scratch);
  return 0;
}
