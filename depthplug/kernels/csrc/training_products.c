// The matrix product of training. Its tensors are fp32, and it may round them to 16 bits as it reads.
//
// Each thread lays out what it needs in a buffer of its own, so threads never wait for each other,
// and no result depends on their number.
#include "kernels.h"

// A thread takes a strip of rows by a block of outputs, and so many words of each at a time.
enum { STRIP = 96, DEPTH = 256, BLOCK_WORDS = 1 << 17, UNIT = 32, TILE_ROWS = 6, PARALLEL_WORK = 1 << 18 };
enum { GROUP = LANES * VECTORS, STRIDE = DEPTH + 16, MOST_OUTPUTS = 2048 };

// In INT16, each line of a thread's words has a scale. 2 · DEPTH products of ±MOST add up within 32 bits.
enum { FP32, BF16, INT16, NARROW = HAS_INTEGER_PAIRS ? INT16 : BF16, MOST = 2047 };

typedef struct {
  const float *data;
  int64_t line, input;  // strides, one of which is 1
} Operand;

// out = left · rightᵀ. Every pointer after `out` may be null.
typedef struct {
  int64_t rows, outputs, inputs, narrow, adds, relu;
  Operand left, right;
  float *out;
  const float *bias;
  const float *gate;  // Like `out`, which is 0 wherever this is not positive.
  float *sums;        // of each row of `left`, which must lie input by input. They start at 0.
} Job;

// Two numbers in a word. Both operands pair input i with input i + LANES.
INLINE Floats paired(const int format, Floats low, Floats high, Floats gain) {
  if (format == INT16) return (Floats)(((Bits)as_integers(low * gain) & 0xffff) | (Bits)as_integers(high * gain) << 16);
  return (Floats)(((Bits)low + 0x8000) >> 16 | (((Bits)high + 0x8000) & 0xffff0000));
}

// LANES words of LANES lines, as they lie: a vector for each word, or one for each line.
INLINE void read_square(const int format, const int by_word, const float *data, int64_t stride, const float *gains,
                        Floats square[LANES], Floats *sums) {
  UNROLLED for (int i = 0; i < LANES; i++, data += stride) {
    const Floats low = load(data), high = format ? load(data + (by_word ? LANES * stride : LANES)) : all(0);
    if (by_word) *sums += low + high;
    square[i] = format ? paired(format, low, high, by_word ? load(gains) : all(gains[i])) : low;
  }
}

// For `count` lines of so many `inputs`, what takes the largest to MOST, and what undoes that.
// A line with a NaN or an infinity gets a scale that passes it on.
static void find_scales(const float *data, Operand from, int64_t count, int64_t inputs, float *gains, float *scales) {
  for (int64_t line = 0; line < padded(count, GROUP); line += LANES) store(scales + line, all(0));
  for (int64_t input = 0; from.line == 1 && input < inputs; input += 4)
    for (int64_t line = 0; line < count; line += LANES) {
      Floats top = load(scales + line);
      UNROLLED for (int i = 0; i < 4; i++)
        top = furthest(top, load_first(count - line, data + least(input + i, inputs - 1) * from.input + line));
      store(scales + line, top);
    }
  for (int64_t line = 0; from.line != 1 && line < count; line += LANES) {
    Floats tops[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) tops[i] = all(0);
    for (int64_t at = 0; at < inputs; at += LANES)
      UNROLLED for (int i = 0; i < LANES; i++)
        tops[i] = furthest(tops[i], load_first(inputs - at, data + least(line + i, count - 1) * from.line + at));
    transpose(tops);
    UNROLLED for (int i = 1; i < LANES; i++) tops[0] = furthest(tops[0], tops[i]);
    store(scales + line, tops[0]);
  }
  for (int64_t line = 0; line < padded(count, GROUP); line += LANES) {
    const Floats scale = furthest(all(1e-30f), load(scales + line)) * (1.f / MOST);
    store(scales + line, scale), store(gains + line, 1 / scale);
  }
}

// At an edge, a square is read from a copy that has zeros beyond its `count` runs of so many `lanes`.
static const float *filled_up(const float *data, int64_t stride, int64_t count, int64_t lanes, float *copy) {
  for (int64_t run = 0; run < 2 * LANES; run++)
    for (int64_t at = 0; at < 2 * LANES; at += LANES)
      store(copy + 2 * LANES * run + at, run < count ? load_first(lanes - at, data + run * stride + at) : all(0));
  return copy;
}

// Some `count` lines from `first` on. Those of the right become panels of LANES outputs.
INLINE void lay_out_as(const int format, const int by_word, int is_right, const Job *job, int64_t first, int64_t count,
                       int64_t input, int64_t words, float *to, float *scales, float *sums) {
  const Operand from = is_right ? job->right : job->left;
  const int halved = format != FP32;
  const float *corner = from.data + first * from.line + input * from.input;
  float gains[MOST_OUTPUTS];
  if (format == INT16) find_scales(corner, from, count, least(2 * words, job->inputs - input), gains, scales);
  const int64_t across = padded(count, is_right ? GROUP : LANES) / LANES, along = words / LANES;
  const int64_t stride = by_word ? from.input : from.line;
  for (int64_t outer = 0; outer < (by_word ? along : across); outer++)  // in the order of memory
    for (int64_t inner = 0; inner < (by_word ? across : along); inner++) {
      const int64_t line = LANES * (by_word ? inner : outer), word = LANES * (by_word ? outer : inner);
      const int64_t lines = count - line, at = word << halved, inputs = job->inputs - input - at;
      const float *data = corner + line * from.line + at * from.input;
      Floats square[LANES], total = all(0);
      const int whole = lines >= LANES && inputs >= LANES << halved;
      float copy[4 * LANES * LANES];
      if (!whole) data = filled_up(data, stride, by_word ? inputs : lines, by_word ? lines : inputs, copy);
      read_square(format, by_word, data, whole ? stride : 2 * LANES, gains + line, square, &total);
      if (by_word != is_right) transpose(square);
      float *place = to + (is_right ? line * words + word * LANES : line * STRIDE + word);
      UNROLLED for (int i = 0; i < LANES; i++) store(place + i * (is_right ? LANES : STRIDE), square[i]);
      if (sums) store_first(lines, sums + line, load_first(lines, sums + line) + total);
    }
}

static void lay_out(int is_right, const Job *job, int64_t first, int64_t count, int64_t input, int64_t words,
                    float *to, float *scales, float *sums) {
#define LAY_OUT(format, by_word) lay_out_as(format, by_word, is_right, job, first, count, input, words, to, scales, sums)
  const int by_word = (is_right ? job->right : job->left).line == 1;
  if (job->narrow) by_word ? LAY_OUT(NARROW, 1) : LAY_OUT(NARROW, 0);
  else by_word ? LAY_OUT(FP32, 1) : LAY_OUT(FP32, 0);
}

// A part of the result, and what is to be done with the sums over the present words.
typedef struct {
  int64_t rows, outputs, stride, words, adds, relu;
  float *out;
  const float *bias, *gate, *row_scales, *output_scales;
} Part;

INLINE void finish(const Part *part, int64_t row, int64_t output, int64_t real, Floats sums) {
  const int64_t place = row * part->stride + output;
  if (part->bias) sums += load_first(real, part->bias + output);
  if (part->adds) sums += load_first(real, part->out + place);
  if (part->relu) sums = larger(all(0), sums);
  if (part->gate) sums = (Floats)((Words)sums & (Words)(load_first(real, part->gate + place) > all(0)));
  store_first(real, part->out + place, sums);
}

INLINE void vector_tiles(const int format, const Part part, const float *left, const float *right) {
  for (int64_t output = 0; output < part.outputs; output += GROUP)
    for (int64_t first = 0; first < part.rows; first += TILE_ROWS) {
      const uint32_t *states = (const uint32_t *)left + first * STRIDE;
      Floats sums[TILE_ROWS][VECTORS];
      UNROLLED for (int row = 0; row < TILE_ROWS; row++)
        UNROLLED for (int v = 0; v < VECTORS; v++) {
          sums[row][v] = all(0);
          __builtin_prefetch(part.out + (first + row) * part.stride + output + LANES * v, 1);
        }
      for (int64_t word = 0; word < part.words; word++) {
        Floats weights[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++)
          weights[v] = load(right + (output + LANES * v) * part.words + word * LANES);
        UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
          const Floats state = (Floats)all_words(states[row * STRIDE + word]);
          UNROLLED for (int v = 0; v < VECTORS; v++)
            sums[row][v] = (format ? add_pairs : add_floats)(sums[row][v], weights[v], state);
        }
      }
      float done[TILE_ROWS][GROUP];
      UNROLLED for (int row = 0; row < TILE_ROWS; row++)
        UNROLLED for (int v = 0; v < VECTORS; v++) store(done[row] + LANES * v, sums[row][v]);
      const int64_t real = part.outputs - output;
      for (int64_t row = 0; row < least(TILE_ROWS, part.rows - first); row++)
        UNROLLED for (int at = 0; at < GROUP; at += LANES) {
          Floats some = load(done[row] + at);
          if (format == INT16)
            some = as_floats((Words)some) * part.row_scales[first + row] * load(part.output_scales + output + at);
          if (real >= GROUP) finish(&part, first + row, output + at, LANES, some);
          else finish(&part, first + row, output + at, real - at, some);
        }
    }
}

#ifdef __AMX_BF16__
static void narrow_tiles(const Part part, const float *left, const float *right) {
  float sums[32][32] __attribute__((aligned(64)));
  for (int64_t first = 0; first < part.rows; first += 32)
    for (int64_t output = 0; output < part.outputs; output += 32) {
      const float *upper = left + first * STRIDE, *panel = right + output * part.words;
      const int64_t count = least(part.rows - first, 32);
      __asm__ volatile("" : : : "memory");  // GCC does not see what tiles read.
      _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
      for (int64_t word = 0; word < part.words; word += 16) {
        _tile_loadd(4, upper + word, 4 * STRIDE);
        _tile_stream_loadd(6, panel + word * 16, 64);
        _tile_dpbf16ps(0, 4, 6);
        _tile_stream_loadd(7, panel + (part.words + word) * 16, 64);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, upper + 16 * STRIDE + word, 4 * STRIDE);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
      _tile_stored(0, &sums[0][0], 128); _tile_stored(1, &sums[0][16], 128);
      _tile_stored(2, &sums[16][0], 128); _tile_stored(3, &sums[16][16], 128);
      for (int64_t row = 0; row < count; row++)
        UNROLLED for (int at = 0; at < 32; at += 16) {
          const int64_t ahead = (first + row) * part.stride + output + at + 32, real = part.outputs - output - at;
          __builtin_prefetch(part.out + ahead, 1);
          if (part.gate) __builtin_prefetch(part.gate + ahead);
          if (real >= 16) finish(&part, first + row, output + at, 16, load(sums[row] + at));
          else finish(&part, first + row, output + at, real, load(sums[row] + at));
        }
    }
}
#else
static void narrow_tiles(const Part part, const float *left, const float *right) { vector_tiles(NARROW, part, left, right); }
#endif

INLINE void multiply_part(const int narrow, const Job *job, int64_t row, int64_t rows, int64_t output, int64_t outputs) {
  static _Thread_local _Alignas(64) float left[STRIP * STRIDE], right[BLOCK_WORDS];
  float row_scales[STRIP + GROUP], output_scales[MOST_OUTPUTS];
  for (int64_t input = 0; input < job->inputs; input += DEPTH << narrow) {
    const int64_t words = least(padded(job->inputs - input, LANES << narrow) >> narrow, DEPTH);
    const int64_t block = least(BLOCK_WORDS / words / 64 * 64, MOST_OUTPUTS);
    const int last = input + (DEPTH << narrow) >= job->inputs;
    for (int64_t start = output; start < outputs; start += block) {
      const int64_t width = least(block, outputs - start);
      lay_out(1, job, start, width, input, words, right, output_scales, NULL);
      for (int64_t first = row; first < rows; first += STRIP) {
        const int64_t count = least(STRIP, rows - first), place = first * job->outputs + start;
        lay_out(0, job, first, count, input, words, left, row_scales, job->sums && !start ? job->sums + first : NULL);
        const Part part = {count, width, job->outputs, words, job->adds || input, job->relu && last, job->out + place,
                           job->bias && last ? job->bias + start : NULL, job->gate && last ? job->gate + place : NULL,
                           row_scales, output_scales};
        if (narrow) narrow_tiles(part, left, right);
        else vector_tiles(FP32, part, left, right);
      }
    }
  }
}

INLINE int64_t cut(int64_t count, int64_t part, int64_t parts) { return least(padded(count * part / parts, UNIT), count); }

// There is at least one input. `narrow` needs `multiplies_pairs` or `multiplies_integers`.
void training_product(const Job *job) {
#pragma omp parallel if (job->rows * job->outputs * job->inputs >= PARALLEL_WORK)
  {
    const int64_t threads = omp_get_num_threads(), own = omp_get_thread_num();
    int64_t down = threads;  // The threads form the grid in which each has the least to lay out.
    for (int64_t other = threads - 1; other > 0; other--)
      if (threads % other == 0 && job->rows / other + job->outputs * other / threads <
                                      job->rows / down + job->outputs * down / threads)
        down = other;
    const int64_t across = threads / down, y = own / across, x = own % across;
    const int64_t row = cut(job->rows, y, down), rows = cut(job->rows, y + 1, down);
    const int64_t output = cut(job->outputs, x, across), outputs = cut(job->outputs, x + 1, across);
#ifdef __AMX_BF16__
    if (job->narrow) start_amx();
#endif
    if (job->narrow) multiply_part(1, job, row, rows, output, outputs);
    else multiply_part(0, job, row, rows, output, outputs);
#ifdef __AMX_BF16__
    if (job->narrow) _tile_release();
#endif
  }
}

int multiplies_integers(void) { return HAS_INTEGER_PAIRS; }
