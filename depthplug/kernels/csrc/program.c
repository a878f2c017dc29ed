// A recorded list of steps on rows of fp32 states. program.py writes these structures.
#include "kernels.h"

enum { NORM, PRODUCT, STORE, ATTEND, SCALE };
// Other registers are offsets into the scratch, in floats for each row.
enum { NONE = -1, STATES = -2, RESULT = -3, REMEMBERED = -4 };

typedef struct {
  int64_t kind, in, width, out, addend;  // `width` is that of `in`
  int64_t gating, gate_inputs;  // of a store with an addend: where its gates look, and at how much
  int64_t option;  // whether a product has ReLU, a store's first column, or an attention's memory
  const void *weights;
  const float *bias;
  double number;  // a norm's epsilon, or the factor of a scaling
} Step;

typedef struct {
  int64_t count, heads, head_width, floats, rounded_words;  // The last two are the scratch of a row.
  Step steps[];
} Program;

typedef struct {
  float *pairs;  // (sentences, 2, heads, capacity, head width), of which `slots` are filled
  int64_t capacity, slots;
  View mask;
} Memory;

typedef struct {
  float *states, *result, *remembered;
  int64_t rows, time;
  const int64_t *places;
  Memory memories[2];  // the layer's own, and the source's
} Call;

static void team_norm(const Step *step, const float *in, int64_t rows, float *out) {
  const int64_t width = step->width;
  const float *gain = step->weights;
#pragma omp for schedule(static) nowait
  for (int64_t row = 0; row < rows; row++) {
    const float *states = in + row * width;
    Floats sums = all(0), squares = sums;
    for (int64_t at = 0; at < width; at += LANES) sums += load_first(width - at, states + at);
    const Floats mean = all(sum_of(sums) / width);
    for (int64_t at = 0; at < width; at += LANES) {
      const Floats centred = keep_first(width - at, load_first(width - at, states + at) - mean);
      squares += centred * centred;
    }
    const float scale = 1 / sqrtf(sum_of(squares) / width + (float)step->number);
    for (int64_t at = 0; at < width; at += LANES) {
      const int64_t real = width - at;
      const Floats normed = (load_first(real, states + at) - mean) * scale;
      store_first(real, out + row * width + at,
                  normed * load_first(real, gain + at) + load_first(real, step->bias + at));
    }
  }
}

static void team_scale(const Step *step, const float *in, int64_t rows, Output out) {
  const int64_t count = rows * step->width;
#pragma omp for schedule(static) nowait
  for (int64_t at = 0; at < count; at += LANES) {
    Floats sum = load_first(count - at, in + at) * (float)step->number;
    if (out.addend) sum += load_first(count - at, out.addend + at);
    store_first(count - at, out.data + at, sum);
  }
}

static float gate(const float *weights, const float *inputs, int64_t count) {
  Floats sums = all(0);
  for (int64_t at = 0; at < count; at += LANES)
    sums += load_first(count - at, weights + at) * load_first(count - at, inputs + at);
  return 2 / (1 + expf(-sum_of(sums)));
}

// Each sentence's `time` rows of keys and values become the last filled slots of its own memory.
// With `fed` ones, they are first mixed as in feedback.py.
static void team_store(const Program *program, const Call *call, const Step *step, const float *in,
                       const float *fed, const float *gating) {
  const Memory *own = call->memories;
  const int64_t heads = program->heads, width = program->head_width, time = call->time;
  const int64_t inputs = step->gate_inputs;
#pragma omp for schedule(static) collapse(2) nowait
  for (int64_t row = 0; row < call->rows; row++)
    for (int64_t head = 0; head < heads; head++) {
      float gates[2];
      for (int side = 0; fed && side < 2; side++)
        gates[side] = gate((const float *)step->weights + (side * heads + head) * inputs,
                           gating + row * heads * width, inputs);
      for (int64_t part = head; part < 2 * heads; part += heads) {
        const int64_t first = (row / time * 2 * heads + part) * own->capacity + own->slots - time;
        const float *from = in + row * step->width + step->option + part * width;
        float *to = own->pairs + (first + row % time) * width;
        if (!fed) memcpy(to, from, width * sizeof(float));
        for (int64_t at = 0; fed && at < width; at += LANES)
          store(to + at, load(from + at) * gates[0] +
                             load(fed + (row * 2 * heads + part) * width + at) * gates[1]);
      }
    }
}

static Problem attention(const Program *program, const Call *call, const Step *step,
                         const float *in, float *out) {
  const Memory *memory = call->memories + step->option;
  const int64_t heads = program->heads, width = program->head_width, head = memory->capacity * width;
  const View queries = {in, call->time * step->width, width, step->width};
  const View keys = {memory->pairs, 2 * heads * head, head, width};
  const View values = {memory->pairs + heads * head, 2 * heads * head, head, width};
  return (Problem){call->rows, heads, call->time, width,        memory->slots, call->places,
                   queries,    keys,  values,     memory->mask, out};
}

static float *at(int64_t place, const Call *call, float *scratch) {
  if (place >= 0) return scratch + place * call->rows;
  if (place == REMEMBERED) return call->remembered;
  return place == STATES ? call->states : place == RESULT ? call->result : NULL;
}

// Returns 1 if memory ran out.
int run(const Program *program, const Call *call) {
  char *block = malloc(4 * call->rows * (program->floats + program->rounded_words) + 64);
  if (!block) return 1;
  float *scratch = (float *)(block + (-(uintptr_t)block & 63));
  void *rounded = scratch + call->rows * program->floats;
#pragma omp parallel
  for (const Step *step = program->steps; step < program->steps + program->count; step++) {
    if (step > program->steps) {
#pragma omp barrier
    }
    float *in = at(step->in, call, scratch), *out = at(step->out, call, scratch);
    const Output output = {out, at(step->addend, call, scratch), step->option};
    if (step->kind == NORM) {
      team_norm(step, in, call->rows, out);
    } else if (step->kind == PRODUCT) {
      team_product(step->weights, in, call->rows, output, rounded);
    } else if (step->kind == SCALE) {
      team_scale(step, in, call->rows, output);
    } else if (step->kind == STORE) {
      team_store(program, call, step, in, output.addend, at(step->gating, call, scratch));
    } else {
      const Problem problem = attention(program, call, step, in, out);
      team_attend(&problem);
    }
  }
  free(block);
  return 0;
}
