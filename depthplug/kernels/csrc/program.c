// A recorded list of steps on rows of fp32 states. program.py writes these structures.
#include "kernels.h"

enum { LOOK_UP, LOOK_UP_PLAIN, NORM, PRODUCT, STORE, ATTEND, SCALE, ACTIVATE, TIMES, HALT, GATHER, MERGE };
// A register is an offset into the scratch, in floats for each row. Or it is none, the result, or
// from FIRST_INPUT downwards one of the call's inputs.
enum { NONE = -1, RESULT = -2, FIRST_INPUT = -3 };
// Weights of so few words stay in each core's own cache, and so many rows repay reading any others.
enum { CACHED_WORDS = 3 << 18, MANY_ROWS = 128, MOST_ROWS = 256, FEW_ROWS = 8 };

typedef struct {
  int64_t kind, in, width, out, other;  // `width` is that of `in`, or of a table's rows.
  int64_t gating, gate_inputs;  // of a store with `other` pairs: where its gates look, and at how much
  // A table's rows, whether a norm centres or a product has ReLU, an activation, the first column
  // of the keys that are stored or attended to, or the depth at which rows halt or are gathered.
  int64_t option;
  int64_t memory, mask;  // of a store or an attention. Without a memory, the keys are columns of `in`.
  const void *weights;
  const float *bias;
  double number;  // a norm's epsilon, the factor of a scaling, or the threshold of halting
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

// The rows that one team takes through the whole program, or those of them that it has gathered.
typedef struct {
  Team team;
  const Program *program;
  const Call *call;
  int64_t first, rows, room;  // A register has `room` for all of the team's rows.
  const int64_t *places;  // as in `Problem`
  float *scratch;
  int64_t *lists;  // this thread's own, for the places and the ranks of the gathered rows
} Work;

static float *at(int64_t place, const Work *work) {
  if (place >= 0) return work->scratch + place * work->room;
  if (place == NONE) return NULL;
  if (place == RESULT) return work->call->result + work->first * work->program->result_width;
  const Input *input = work->call->inputs + (FIRST_INPUT - place);
  return (float *)input->data + work->first * input->stride;
}

static int64_t index_at(const Call *call, const Step *step, int64_t row) {
  const Input *input = call->inputs + (FIRST_INPUT - step->in);
  return ((const int64_t *)input->data)[row * input->stride];
}

static float sigmoid_of(const float *weights, const float *inputs, int64_t count, float bias) {
  Floats sums = all(0);
  for (int64_t at = 0; at < count; at += LANES)
    sums += load_first(count - at, weights + at) * load_first(count - at, inputs + at);
  return 1 / (1 + expf(-sum_of(sums) - bias));
}

// The depths at which the team's rows leave the decoder, which are the step's `other` input.
static int64_t *exits_of(const Work *work, const Step *step) {
  return (int64_t *)work->call->inputs[FIRST_INPUT - step->other].data + work->first;
}

static void halt(const Work *work, const Step *step) {
  int64_t *exits = exits_of(work, step);
  const float *in = at(step->in, work);
  SHARED(work->team, row, work->rows)
    if (exits[row] > step->option &&
        !(sigmoid_of(step->weights, in + row * step->width, step->width, *step->bias) <= (float)step->number))
      exits[row] = step->option;
}

// The rows that go on above a depth. The steps up to the next merge run on them alone.
static Work gathered(const Work *work, const Step *step) {
  const int64_t *exits = exits_of(work, step), width = step->width;
  int64_t *places = work->lists, *ranks = places + work->rows;
  Work some = *work;
  some.rows = 0, some.places = places;
  for (int64_t row = 0; row < work->rows; row++) {
    ranks[row] = exits[row] > step->option ? some.rows++ : NONE;
    if (ranks[row] != NONE) places[ranks[row]] = work->first + row;
  }
  SHARED(work->team, rank, some.rows)
    memcpy(at(step->out, work) + rank * width, at(step->in, work) + (places[rank] - work->first) * width, 4 * width);
  return some;
}

// All rows of `in`, with the `other` states in place of those that were last gathered.
static void merge(const Work *work, const Step *step) {
  const int64_t *ranks = work->lists + work->rows, width = step->width;
  SHARED(work->team, row, work->rows) {
    const float *from = ranks[row] == NONE ? at(step->in, work) + row * width : at(step->other, work) + ranks[row] * width;
    memcpy(at(step->out, work) + row * width, from, 4 * width);
  }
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
      gates[side] = 2 * sigmoid_of((const float *)step->weights + (side * heads + head) * inputs, gating + row * heads * width, inputs, 0);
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
  const int64_t skipped = work->places ? 0 : work->first / call->time;  // sentences
  const View queries = {at(step->in, work), call->time * step->width, width, step->width};
  Problem problem = {work->rows, heads, call->time, width, call->time, work->places,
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

static int is_by_row(const Step *step) {
  return step->kind < HALT && step->kind != PRODUCT && step->kind != STORE && step->kind != ATTEND;
}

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

static void run_steps(const Work *whole) {
  const Step *const first = whole->program->steps, *const end = first + whole->program->count;
  Work some;
  const Work *work = whole;
  for (const Step *step = first; step < end; step++) {
    if (step->kind == MERGE) work = whole;
    if (!work->rows) continue;
    // Steps by row give each thread the same rows.
    if (step > first && !(is_by_row(step) && is_by_row(step - 1))) meet(work->team);
    if (step->kind == PRODUCT) {
      const Step *next = step + 1;
      while (next < end && next->kind != PRODUCT) next++;
      const Output output = {at(step->out, work), at(step->other, work), step->option};
      multiply(work->team, step->weights, at(step->in, work), work->rows, output,
               work->scratch + padded(work->room * work->program->floats, 16), (next < end ? next : step)->weights);
    } else if (step->kind == STORE) {
      store_pairs(work, step);
    } else if (step->kind == ATTEND) {
      attend_step(work, step);
    } else if (step->kind == HALT) {
      halt(work, step);
    } else if (step->kind == GATHER) {
      some = gathered(whole, step), work = &some;
    } else if (step->kind == MERGE) {
      merge(work, step);
    } else {
      SHARED(work->team, row, work->rows) run_row(work, step, row);
    }
  }
}

// A product of a few gathered rows may need more than one of all.
static int64_t scratch_bytes(const Program *program, int64_t rows, int64_t threads) {
  const int64_t words = program->most_words;
  return 4 * padded(rows * program->floats + 1, 16) + product_scratch(words, rows, threads) + product_scratch(words, 1, threads);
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
  const int64_t most = apart ? (units / parts + 1) * size : call->rows, teams = apart ? threads : 1;
  const int64_t bytes = scratch_bytes(program, most, threads / teams), listed = padded(2 * most, 8);
  void *scratch = malloc(64 + bytes * teams + 8 * listed * threads);
  if (!scratch) return 1;
  int64_t *const lists = aligned(scratch) + bytes * teams;
  _Alignas(64) atomic_long arrivals[8] = {0};  // on a cache line of its own
#pragma omp parallel if (!small || call->rows >= FEW_ROWS)
  if (apart) {
    SHARED(ALL_THREADS(NULL), part, parts) {
      const int64_t first = units * part / parts * size, rows = units * (part + 1) / parts * size - first;
      const int64_t *places = call->places ? call->places + first : NULL, thread = omp_get_thread_num();
      run_steps(&(Work){ALONE, program, call, first, rows, rows, places, aligned(scratch) + bytes * thread, lists + listed * thread});
    }
  } else {
    run_steps(&(Work){ALL_THREADS(arrivals), program, call, 0, call->rows, call->rows, call->places,
                      aligned(scratch), lists + listed * omp_get_thread_num()});
  }
  free(scratch);
  return 0;
}
