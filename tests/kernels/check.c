// Prints what each kernel gives on fixed inputs, so that two instruction sets can be compared.
#include <stdio.h>

#include "kernels.h"

int usable(void), product(const Matrix *, const float *, int64_t, float *);
void pack(const float *, int64_t, int64_t, int64_t, uint32_t *, float *);
void sum_weights(const Matrix *);
int64_t advance(const void *, const float *, int64_t, int64_t, int64_t, int64_t, void *, void *, void *, int64_t);

// Multiples of 1/8 from -2 to 2, or with `signs` from -1, 0 and 1, which int8 does not round.
static float *drawn(int64_t count, int signs) {
  static uint32_t state = 1;
  float *numbers = malloc(4 * count);
  for (int64_t at = 0; at < count; at++) {
    const int draw = (state = state * 1664525 + 1013904223) >> 16;
    numbers[at] = signs ? draw % 3 - 1 : (draw % 33 - 16) / 8.0f;
  }
  return numbers;
}

static void show(const float *numbers, int64_t count) {
  for (int64_t at = 0; at < count; at++) printf("%.9g\n", numbers[at]);
}

static void check_product(int int8, int64_t rows) {
  enum { OUTPUTS = 101, INPUTS = 70, FILLED = 128 };
  const int64_t words = int8 ? 32 : INPUTS;
  uint32_t *values = calloc(FILLED * words, 4);
  const uint32_t *panels[FILLED / PANEL];
  for (int panel = 0; panel < FILLED / PANEL; panel++) panels[panel] = values + panel * PANEL * words;
  float *scales = int8 ? calloc(FILLED, 4) : NULL, *out = drawn(rows * OUTPUTS, 0);
  pack(drawn(OUTPUTS * INPUTS, 0), OUTPUTS, INPUTS, words, values, scales);
  const Matrix matrix = {panels, scales, drawn(FILLED, 0), calloc(FILLED, 4), OUTPUTS, INPUTS, words};
  if (int8) sum_weights(&matrix);
  product(&matrix, drawn(rows * INPUTS, int8), rows, out);
  show(out, rows * OUTPUTS);
  copy_row(&matrix, 99, out);
  show(out, INPUTS);
}

static void check_attention(int64_t width, int halves) {
  enum { HEADS = 2, KEYS = 21, REACH = 5, QUERIES = 5 };
  const int64_t features = HEADS * width, count = halves ? QUERIES : 1;
  const float *pairs[KEYS + LANES];
  for (int key = 0; key < KEYS; key++) {
    float *pair = drawn(2 * features, 0);
    copy_pairs(drawn(2 * features, 0), 2 * features, halves, pair);
    pairs[key] = pair;
  }
  enum { SIDE = REACH + MARGIN };
  float *distances = drawn(HEADS * 2 * SIDE, 0);
  for (int at = 0; at < HEADS * 2 * SIDE; at++) {  // Beyond the reach, a model has one bias on each side.
    const int offset = at % (2 * SIDE) - SIDE;
    distances[at] = distances[at - offset - least(REACH, -least(offset, REACH))];
  }
  const Seen seen = {pairs, KEYS, features, halves ? NULL : distances, 9, REACH, halves, 1};
  float *out = drawn(count * features, 0);
  attend(&seen, width, 0, HEADS, (Queries){drawn(count * features, 0), out, count, features});
  show(out, count * features);
}

static void check_search(void) {
  enum { TYPES = 203, STEPS = 3 };
  int64_t step = 0, history[2 * STEPS + 2] = {0}, limit = 9, prefix = -1, tokens[2] = {2}, parents[2], ranks[2] = {0}, ended = 0;
  float totals[2] = {0, -INFINITY}, log[STEPS * 4 * 4];
  const struct {
    int64_t sizes[8];
    void *tensors[10];
    double unkpen;
  } beams = {{2, 4, STEPS + 1, 1, 1, 2, 3, 9}, {&step, &limit, &prefix, tokens, parents, ranks, &ended, history, totals, log}, INFINITY};
  while (step < STEPS) {
    float *logits = drawn(2 * TYPES, 0);
    for (int at = 0; at < 2 * TYPES; at++) logits[at] += at * (step + 1) / 1024.0f;  // No two tie.
    advance(&beams, logits, 1, 2, TYPES, 0, NULL, NULL, NULL, 6);
  }
  show(log, STEPS * 4 * 4);
}

#define AT (int64_t)

// The jobs are laid out as Python lays them out.
static void check_training(void) {
  enum { ROWS = 19, WIDTH = 16, INPUTS = 37, SIZE = ROWS * WIDTH };
  void training_product(void *), attention_forward(void *), attention_backward(void *);
  void norm_backward(void *, float *, float *, float *, int64_t), dropout(float *, int64_t, int64_t, int64_t, float *);
  void cross_entropy(float *, int64_t *, int64_t, int64_t, double, double, float *);
  float *in = drawn(4 * SIZE, 0), *out = drawn(4 * SIZE, 0), *shares = drawn(ROWS * 32, 0);
  for (int turned = 0; turned < 2; turned++) {
    const int64_t line = turned ? 1 : INPUTS, input = turned ? ROWS : 1;
    training_product((int64_t[16]){ROWS, ROWS, INPUTS, 0, 0, 0, AT in, line, input, AT(in + SIZE), line, input, AT out});
    show(out, ROWS * ROWS);
  }
  int64_t job[42] = {1, 1, ROWS, ROWS, WIDTH, AT shares};
  for (int view = 0; view < 8; view++) job[10 + 4 * view] = AT((view < 4 ? in : out) + view % 4 * SIZE), job[13 + 4 * view] = WIDTH;
  attention_forward(job), attention_backward(job);
  show(in + 3 * SIZE, SIZE), show(out, 3 * SIZE);
  const struct { int64_t words[5]; double epsilon; } norm = {{3, INPUTS, AT in, AT(in + SIZE), AT in}, 1e-5};
  norm_backward((void *)&norm, in + 2 * SIZE, out, out + 3 * INPUTS, 1), show(out, 5 * INPUTS);
  dropout(in, INPUTS, 12345678901, 20000, out), show(out, INPUTS);
  cross_entropy(in, (int64_t[]){3, 36}, 2, INPUTS, 0.9, 0.1 / INPUTS, out), show(in, 2 * INPUTS), show(out, 6);
}

int main(void) {
  if (!usable()) return 1;
  for (int int8 = 0; int8 < 2; int8++)
    for (int64_t rows = 1; rows <= 13; rows += rows < 7 ? 1 : 6) check_product(int8, rows);
  for (int64_t width = 16; width <= 128; width *= 2) check_attention(width, 0), check_attention(width, 1);
  float out[37];
  for (int centred = 0; centred < 2; centred++) normalise(drawn(37, 0), 37, centred, (float[37]){2, 1, [36] = 3}, NULL, 1e-5f, out), show(out, 37);
  for (int function = RELU; function <= TANH; function++) activate(function, drawn(37, 0), 37, out), show(out, 37);
  check_search();
  check_training();
  return 0;
}
