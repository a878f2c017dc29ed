// What the kernels share. They need OpenMP.
#include <math.h>
#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

INLINE int64_t padded(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

// The first cache line of a block. `aligned_alloc` would leave the heap full of holes.
INLINE void *aligned(void *block) { return block + (-(uintptr_t)block & 63); }

// A function that takes a `Team` is called by each of its threads, which then share its work. They
// do not wait for each other at its end.
typedef struct {
  int64_t member, size;
  atomic_long *arrivals;  // It starts at 0.
} Team;

#define ALONE ((Team){0, 1, NULL})
#define ALL_THREADS(arrivals) ((Team){omp_get_thread_num(), omp_get_num_threads(), arrivals})
#define SHARED(team, item, count)                                                   \
  for (int64_t item = (count) * (team).member / (team).size,                        \
               item##_end = (count) * ((team).member + 1) / (team).size; item < item##_end; item++)

// A step has some eighty of these, at which OpenMP's barrier would take a tenth of its time.
INLINE void meet(Team team) {
  if (team.size == 1) return;
  const long everyone = (atomic_fetch_add(team.arrivals, 1) / team.size + 1) * team.size;
  for (int spins = 0; atomic_load(team.arrivals) < everyone; spins += spins < 1000)
    if (spins < 1000) relax();
    else sched_yield();  // The others may be waiting for this core.
}

// A row of weights or states is a run of 32-bit words, each one float or four bytes. A panel holds
// the rows of PANEL outputs word by word, so that a word of all of them is one cache line.
enum { PANEL = 16 };

// Its vectors, and the list of its panels, are filled up to a multiple of 64 outputs.
typedef struct {
  const uint32_t *const *panels;
  const float *scales;  // null for fp32
  const float *bias;
  int32_t *starts;  // where each output's integer sum starts, which takes the states' ZERO off
  int64_t outputs, inputs, words;
} Matrix;

// Where a product goes: through ReLU if asked, and then on top of an `addend`, if there is one.
typedef struct {
  float *data;
  const float *addend;
  int64_t relu;
} Output;

int64_t product_scratch(int64_t words, int64_t count, int64_t threads);
void multiply(Team team, const Matrix *matrix, const float *states, int64_t count, Output out,
              void *scratch, const Matrix *next);
void copy_row(const Matrix *matrix, int64_t output, float *to);

typedef struct {
  const float *data;
  int64_t sentence, head, time;  // strides; that of the features is 1
} View;

INLINE float *head_of(const View *view, int64_t sentence, int64_t head) {
  return (float *)view->data + sentence * view->sentence + head * view->head;
}

// What a query attends to. A table of `distances` has a row for each head, of the biases from
// -(reach + MARGIN) up to that much.
enum { MARGIN = 16 };
typedef struct {
  const float **pairs;  // `count` keys, each `features` before its value, and room for LANES more
  int64_t count, features;
  const float *distances;
  int64_t own, reach;  // The query's own key is at `own` in the list.
  int64_t halves;  // whether the pairs are fp16
  int64_t group;  // So many heads of a query share a head of the pairs.
} Seen;

typedef struct {
  const float *in;
  float *out;  // The results lie side by side.
  int64_t count, stride;
} Queries;

void copy_pairs(const float *from, int64_t count, int64_t halves, float *to);
void attend(const Seen *seen, int64_t width, int64_t first, int64_t end, Queries given);

INLINE float sigmoid(float logit) { return 1 / (1 + expf(-logit)); }

INLINE float dot(const float *one, const float *other, int64_t count) {
  Floats sums[4] = {0};
  int64_t at = 0;
  for (; at + 4 * LANES <= count; at += 4 * LANES)
    UNROLLED for (int i = 0; i < 4; i++) sums[i] += load(one + at + i * LANES) * load(other + at + i * LANES);
  for (; at < count; at += LANES) sums[0] += load_first(count - at, one + at) * load_first(count - at, other + at);
  return sum_of(sums[0] + sums[1] + (sums[2] + sums[3]));
}

enum { RELU, GELU, GELU_TANH, SWISH, TANH, SIGMOID };

void normalise(const float *in, int64_t width, int centred, const float *gain, const float *bias,
               float epsilon, float *out);
void rotate(const float *in, int64_t width, const float *factors, float *out);
void activate(int64_t function, const float *in, int64_t width, float *out);

float inverse_rms(const float *in, int64_t width);
void rms_times(const float *in, int64_t width, const float *weights, int64_t outputs, float *out);
void sinkhorn(const float *logits, int64_t size, int64_t rounds, float *out);
void mix(const float *const *parts, int64_t count, int64_t width, const float *shares, int64_t stride, float *out);
void weigh(const float *const *sources, int64_t count, int64_t width, const float *query, float *scales, float *out);
