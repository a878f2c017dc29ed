// A recorded list of steps on rows of fp32 states. program.py writes these structures.
#include "kernels.h"

enum { LOOK_UP, LOOK_UP_PLAIN, NORM, PRODUCT, STORE, ATTEND, SCALE, ACTIVATE, TIMES };
// A register is an offset into the scratch, in floats for each row. Or it is none, the result, or
// from FIRST_INPUT downwards one of the call's inputs.
enum { NONE = -1, RESULT = -2, FIRST_INPUT = -3 };
// Weights of so few words stay in each core's own cache, and so many rows repay reading any others.
enum { CACHED_WORDS = 3 << 18, MANY_ROWS = 128, MOST_ROWS = 256, FEW_ROWS = 8 };

typedef struct {
  int64_t kind, in, width, out, other;  // `width` is that of `in`, or of a table's rows.
  int64_t gating, gate_inputs;  // of a store with `other` pairs: where its gates look, and at how much
  // A table's rows, whether a norm centres or a product has ReLU, an activation, or the first
  // column of the keys that are stored or attended to.
  int64_t option;
  int64_t memory, mask;  // of a store or an attention. Without a memory, the keys are columns of `in`.
  const void *weights;
  const float *bias;
  double number;  // a norm's epsilon, or the factor of a scaling
} Step;

typedef struct {
  int64_t count, heads, head_width;
  int64_t floats, result_width;  // of a row
  int64_t most_words, all_words;  // of a matrix's row, and of all matrices
  Step steps[];
} Program;

typedef struct {
  float *pairs;  // (sentences, 2, heads, capacity, head width), of which `slots` are filled
  int64_t capacity, slots;
} Memory;

typedef struct {
  const void *data;  // states, or indices
  int64_t stride;  // from row to row. One index may serve them all.
} Input;

typedef struct {
  int64_t rows, time;
  const int64_t *places;
  float *result;
  Input inputs[2];
  View masks[2];  // of the stack's own keys, and of the source's
  Memory memories[];
} Call;

// The rows that one team takes through the whole program.
typedef struct {
  Team team;
  const Program *program;
  const Call *call;
  int64_t first, rows;
  float *scratch;
} Work;

static float *at(int64_t place, const Work *work) {
  if (place >= 0) return work->scratch + place * work->rows;
  if (place == NONE) return NULL;
  if (place == RESULT) return work->call->result + work->first * work->program->result_width;
  const Input *input = work->call->inputs + (FIRST_INPUT - place);
  return (float *)input->data + work->first * input->stride;
}

static int64_t index_at(const Call *call, const Step *step, int64_t row) {
  const Input *input = call->inputs + (FIRST_INPUT - step->in);
  return ((const int64_t *)input->data)[row * input->stride];
}

static float gate(const float *weights, const float *inputs, int64_t count) {
  Floats sums = all(0);
  for (int64_t at = 0; at < count; at += LANES)
    sums += load_first(count - at, weights + at) * load_first(count - at, inputs + at);
  return 2 / (1 + expf(-sum_of(sums)));
}

// Each sentence's `time` rows of keys and values become the last filled slots of its memory.
// With `fed` ones, they are first mixed as in feedback.py.
static void store_pairs(const Work *work, const Step *step) {
  const Memory *own = work->call->memories + step->memory;
  const int64_t heads = work->program->heads, width = work->program->head_width, time = work->call->time;
  const float *in = at(step->in, work), *fed = at(step->other, work), *gating = at(step->gating, work);
  SHARED(work->team, item, work->rows * heads) {
    const int64_t row = item / heads, head = item % heads, inputs = step->gate_inputs;
    const int64_t sentence = (work->first + row) / time, slot = own->slots - time + row % time;
    float gates[2] = {1, 0};
    for (int side = 0; fed && side < 2; side++)
      gates[side] = gate((const float *)step->weights + (side * heads + head) * inputs, gating + row * heads * width, inputs);
    for (int64_t part = head; part < 2 * heads; part += heads) {
      const float *from = in + row * step->width + step->option + part * width;
      float *to = own->pairs + ((sentence * 2 * heads + part) * own->capacity + slot) * width;
      for (int64_t at = 0; at < width; at += LANES) {
        Floats some = load(from + at);
        if (fed) some = some * gates[0] + load(fed + (row * 2 * heads + part) * width + at) * gates[1];
        store(to + at, some);
      }
    }
  }
}

static void attend_step(const Work *work, const Step *step) {
  const Call *call = work->call;
  const int64_t heads = work->program->heads, width = work->program->head_width;
  const int64_t skipped = call->places ? 0 : work->first / call->time;  // sentences
  const View queries = {at(step->in, work), call->time * step->width, width, step->width};
  Problem problem = {work->rows, heads, call->time, width, call->time, call->places ? call->places + work->first : NULL,
                     queries, queries, queries, call->masks[step->mask], at(step->out, work)};
  if (problem.mask.data) problem.mask.data += skipped * problem.mask.sentence;
  if (step->memory == NONE) {
    problem.keys.data += step->option;
  } else {
    const Memory *memory = call->memories + step->memory;
    const int64_t head = memory->capacity * width;
    problem.keys = (View){memory->pairs + skipped * 2 * heads * head, 2 * heads * head, head, width};
    problem.slots = memory->slots;
  }
  problem.values = problem.keys;
  problem.values.data += heads * problem.keys.head;
  attend_rows(work->team, &problem);
}

static int is_by_row(const Step *step) { return step->kind != PRODUCT && step->kind != STORE && step->kind != ATTEND; }

static void run_row(const Work *work, const Step *step, int64_t row) {
  const int64_t width = step->width;
  float *out = at(step->out, work) + row * width;
  if (step->kind == LOOK_UP) return copy_row(step->weights, index_at(work->call, step, work->first + row), out);
  if (step->kind == LOOK_UP_PLAIN) {
    memcpy(out, (const float *)step->weights + index_at(work->call, step, work->first + row) * width, 4 * width);
    return;
  }
  const float *in = at(step->in, work) + row * width, *other = at(step->other, work);
  if (step->kind == NORM) return normalise(in, width, step->option, step->weights, step->bias, step->number, out);
  if (step->kind == ACTIVATE) return activate(step->option, in, width, out);
  for (int64_t at = 0; at < width; at += LANES) {
    const Floats some = load_first(width - at, in + at);
    const Floats second = other ? load_first(width - at, other + row * width + at) : all(0);
    if (step->kind == TIMES) store_first(width - at, out + at, some * second);
    else store_first(width - at, out + at, add_floats(second, some, all(step->number)));
  }
}

static void run_steps(const Work *work) {
  const Step *const first = work->program->steps, *const end = first + work->program->count;
  for (const Step *step = first; step < end; step++) {
    // Steps by row give each thread the same rows.
    if (step > first && !(is_by_row(step) && is_by_row(step - 1))) meet(work->team);
    if (step->kind == PRODUCT) {
      const Step *next = step + 1;
      while (next < end && next->kind != PRODUCT) next++;
      const Output output = {at(step->out, work), at(step->other, work), step->option};
      multiply(work->team, step->weights, at(step->in, work), work->rows, output,
               work->scratch + padded(work->rows * work->program->floats, 16), (next < end ? next : step)->weights);
    } else if (step->kind == STORE) {
      store_pairs(work, step);
    } else if (step->kind == ATTEND) {
      attend_step(work, step);
    } else {
      SHARED(work->team, row, work->rows) run_row(work, step, row);
    }
  }
}

static int64_t scratch_bytes(const Program *program, int64_t rows, int64_t threads) {
  return 4 * padded(rows * program->floats + 1, 16) + product_scratch(program->most_words, rows, threads);
}

// Returns 1 if memory ran out, and 2 if an index is outside its table.
//
// Threads that each take whole sentences through the program never wait for each other, but each
// reads all weights. Where that would cost more, they share the outputs of every step.
int run(const Program *program, const Call *call) {
  for (const Step *step = program->steps; step < program->steps + program->count; step++)
    for (int64_t row = 0; step->kind <= LOOK_UP_PLAIN && row < call->rows; row++)
      if ((uint64_t)index_at(call, step, row) >= (uint64_t)step->option) return 2;

  const int64_t threads = omp_get_max_threads(), size = call->places ? 1 : call->time, units = call->rows / size;
  const int small = program->all_words <= CACHED_WORDS, even = units % threads == 0 || units >= 4 * threads;
  const int apart = even && call->rows >= threads * (small ? FEW_ROWS / 2 : MANY_ROWS);
  const int64_t parts = apart ? least(padded(call->rows / MOST_ROWS + 1, threads), units) : 1;
  const int64_t bytes = apart ? scratch_bytes(program, (units / parts + 1) * size, 1) : scratch_bytes(program, call->rows, threads);
  void *scratch = malloc(64 + bytes * (apart ? threads : 1));
  if (!scratch) return 1;
  _Alignas(64) atomic_long arrivals[8] = {0};  // on a cache line of its own
#pragma omp parallel if (!small || call->rows >= FEW_ROWS)
  if (apart) {
    SHARED(ALL_THREADS(NULL), part, parts) {
      const int64_t first = units * part / parts * size, rows = units * (part + 1) / parts * size - first;
      run_steps(&(Work){ALONE, program, call, first, rows, aligned(scratch) + bytes * omp_get_thread_num()});
    }
  } else {
    run_steps(&(Work){ALL_THREADS(arrivals), program, call, 0, call->rows, aligned(scratch)});
  }
  free(scratch);
  return 0;
}
