// A recorded list of instructions on rows of fp32 states. program.py and calls.py write these structures.
#include "kernels.h"

// Each of the kinds before PRODUCT works on one row at a time.
enum {
  LOOK_UP,        // the row of the `weights` at the index `in`. The options are their count, an offset, and two
  LOOK_UP_PLAIN,  //   indices of which the first is read as the second. Plain weights are no `Matrix`.
  NORM,           // with `weights`, any `bias`, and `number` for epsilon
  SCALE,          // in × (`weights` or `number`) + (`other` or `bias`)
  TIMES,          // in × other
  ACTIVATE,       // by the function in its option
  FEED_BACK,      // as in ops.py. The gates' inputs are listed, and the options count those that they read, and all.
  HALT,           // as in ops.py. `other` has the exits, and the options are the depth and the logits' count.
  NORM_HEADS,     // as in ops.py, of as many heads as the first option
  ROTATE,         //   likewise, by the table in `weights`, whose rows the second option counts
  ZEROS,          // These seven are as in stream_ops.py. Any first option counts the parts of `in`.
  COLUMNS,        // from the second option on
  INVERSE_RMS,
  RMS_TIMES,      // by `weights`, transposed
  SINKHORN,       // in as many rounds as the second option
  MIX,            // to as many parts as the second option, by the shares in `other` or `weights`
  WEIGH,          // by the query in `weights`. Each listed source is followed by its scale.
  PRODUCT,        // through ReLU if its option says so, and on top of `other`
  STORE,          // the last features of `in` to the memory `other`. The second option is the thought.
  ATTEND,         // to the keys that its option names, with a thought, the reach of `weights`, and listed slots
  GATHER,         // the rows whose exits in `other` are above its option. Until a merge, only those run.
  MERGE,          // all rows of `in`, with the `other` states in place of those that were gathered
};
enum { BESIDE, OWN, SOURCE };
// A register is an offset into the scratch, in floats for each row. Or it is none, or from
// FIRST_TENSOR downwards one of the call's tensors.
enum { NONE = -1, FIRST_TENSOR = -2 };
// Weights of so few words stay in each core's own cache, and so many rows repay reading any others.
enum { CACHED_WORDS = 3 << 18, MANY_ROWS = 32, MOST_ROWS = 256, FEW_ROWS = 8, MOST_KEYS = 4096 };

typedef struct {
  int64_t kind, in, width, out, out_width, other, options[4], count;
  const int64_t *listed;  // `count` more registers
  const void *weights;
  const float *bias;
  double number;
} Instruction;

typedef struct {
  int64_t count, heads, group, head_width;
  int64_t floats;  // of a row's scratch
  int64_t most_words, all_words;  // of a matrix's row, and of all matrices
  Instruction code[];
} Program;

// The sizes and `positions` and `history` are those of nn/cache.py. A walk over whole texts has no positions.
typedef struct {
  int64_t sentences, time;
  const int64_t *homes;  // each sentence's row in the memories, or null if those are in order
  int64_t cache_rows, room, beam, per_token, source_time;
  int64_t halves;  // whether the memories are fp16. Their strides count floats all the same.
  View positions, history, own_mask, source_mask;
  View tensors[];
} Call;

// The rows that one team takes through the whole program, or those of them that it has gathered.
typedef struct {
  Team team;
  const Program *program;
  const Call *call;
  int64_t first, rows, room;  // A register has `room` for all of the team's rows.
  const int64_t *places;  // of gathered rows, among all of the call
  float *scratch;
  int64_t *lists;  // this thread's own, for the places and the ranks of the gathered rows
} Work;

static const View *tensor_at(const Call *call, int64_t place) { return call->tensors + (FIRST_TENSOR - place); }

static float *at(int64_t place, const Work *work) {
  if (place >= 0) return work->scratch + place * work->room;
  if (place == NONE) return NULL;
  return (float *)tensor_at(work->call, place)->data + work->first * tensor_at(work->call, place)->time;
}

static const int64_t *whole_at(const View *view, int64_t sentence, int64_t time) {
  return (const int64_t *)view->data + sentence * view->sentence + time * view->time;
}

static int64_t index_at(const Call *call, const Instruction *one, int64_t row) {
  const int64_t index = *whole_at(tensor_at(call, one->in), row / call->time, row % call->time);
  return (index == one->options[2] ? one->options[3] : index) + one->options[1];
}

// Where one of a call's rows is.
typedef struct {
  int64_t home, time, position;
  const int64_t *history;
} Query;

static Query query_at(const Call *call, int64_t row) {
  const int64_t sentence = row / call->time, time = row % call->time, home = call->homes ? call->homes[sentence] : sentence;
  return (Query){home, time, call->positions.data ? *whole_at(&call->positions, sentence, time) : 0,
                 call->history.data ? whole_at(&call->history, home, time) : NULL};
}

// The keys and values in a `memory` of the query's token at some position.
static float *pairs_at(const Call *call, const View *memory, Query query, int64_t position, int64_t thought) {
  const int64_t slot = query.history ? query.history[position] : position;
  return head_of(memory, query.home, 0) + (slot * call->per_token + thought) * memory->time;
}

static void store_pairs(const Work *work, const Instruction *one) {
  const int64_t features = work->program->heads / work->program->group * work->program->head_width;
  const int64_t halves = work->call->halves;
  SHARED(work->team, item, 2 * work->rows) {
    const Query query = query_at(work->call, work->first + item / 2);
    float *to = pairs_at(work->call, tensor_at(work->call, one->other), query, query.position, one->options[1]);
    const float *from = at(one->in, work) + (item / 2 + 1) * one->width - (2 - item % 2) * features;
    copy_pairs(from, features, halves, to + (item % 2 * features >> halves));
  }
}

// Lists what one of the work's rows attends to. Beside a memory in fp16, its slots are `rounded`.
static void list_keys(const Work *work, const Instruction *one, int64_t row, Seen *seen, float *rounded) {
  const Call *call = work->call;
  const Query query = query_at(call, work->places ? work->places[row] : work->first + row);
  const int64_t place = one->options[0];
  const View *memory = place == BESIDE ? NULL : tensor_at(call, one->other);
  seen->count = 0;
  if (place == OWN) {
    for (int64_t position = 0; position <= query.position; position++)
      for (int64_t thought = 0; thought < (position < query.position ? call->per_token : one->options[1] + 1); thought++)
        seen->pairs[seen->own = seen->count++] = pairs_at(call, memory, query, position, thought);
  } else {
    const View *mask = memory ? &call->source_mask : &call->own_mask;
    const float *hidden = mask->data ? head_of(mask, query.home, 0) + query.time * mask->time : NULL;
    const float *first = memory ? head_of(memory, query.home, 0) : at(one->in, work) + (row - query.time) * one->width + one->out_width;
    for (int64_t key = 0; key < (memory ? call->source_time : call->time); key++) {
      if (key == query.time) seen->own = seen->count;
      if (!hidden || hidden[key] != -INFINITY) seen->pairs[seen->count++] = first + key * (memory ? memory->time : one->width);
    }
  }
  for (int64_t slot = 0; slot < one->count; slot++, rounded += seen->features) {
    const float *pair = at(one->listed[slot], work) + row * 2 * seen->features;
    if (seen->halves) copy_pairs(pair, 2 * seen->features, 1, rounded);
    seen->pairs[seen->count++] = seen->halves ? rounded : pair;
  }
}

static void attend_rows(const Work *work, const Instruction *one) {
  const int64_t heads = work->program->heads, width = work->program->head_width;
  const float *pairs[MOST_KEYS + one->count + LANES];
  const int64_t group = work->program->group;
  Seen seen = {pairs, 0, heads / group * width, one->weights, 0, one->options[2], work->call->halves, group};
  float rounded[1 + seen.halves * one->count * seen.features];
  // A sentence's hypotheses see the same source.
  const int64_t each = one->options[0] == SOURCE && !one->count && !work->places && !work->call->source_mask.time ? work->call->time : 1;
  SHARED(work->team, item, work->rows / each * heads) {
    const int64_t unit = item / heads, end = least(heads, item_end - unit * heads), row = unit * each;
    list_keys(work, one, row, &seen, rounded);
    const Queries given = {at(one->in, work) + row * one->width, at(one->out, work) + row * one->out_width, each, one->width};
    attend(&seen, width, item % heads, end, given);
    item = unit * heads + end - 1;
  }
}

static Work gathered(const Work *work, const Instruction *one) {
  const float *exits = at(one->other, work);
  const int64_t width = one->width;
  int64_t *places = work->lists, *ranks = places + work->rows;
  Work some = *work;
  some.rows = 0, some.places = places;
  for (int64_t row = 0; row < work->rows; row++) {
    ranks[row] = exits[row] > one->options[0] ? some.rows++ : NONE;
    if (ranks[row] != NONE) places[ranks[row]] = work->first + row;
  }
  SHARED(work->team, rank, some.rows)
    memcpy(at(one->out, work) + rank * width, at(one->in, work) + (places[rank] - work->first) * width, 4 * width);
  return some;
}

static void merge(const Work *work, const Instruction *one) {
  const int64_t *ranks = work->lists + work->rows, width = one->width;
  SHARED(work->team, row, work->rows) {
    const float *from = ranks[row] == NONE ? at(one->in, work) + row * width : at(one->other, work) + ranks[row] * width;
    memcpy(at(one->out, work) + row * width, from, 4 * width);
  }
}

static void feed_back(const Program *program, const Instruction *one, const float *own, const float *fed, const float *inputs, float *out) {
  const int64_t heads = program->heads / program->group, width = program->head_width, count = one->options[0];
  for (int64_t head = 0; head < heads; head++) {
    const float *gates = (const float *)one->weights + head * count;
    const float local = 2 * sigmoid(dot(gates, inputs, count)), back = 2 * sigmoid(dot(gates + heads * count, inputs, count));
    for (int64_t part = head * width; part < one->out_width; part += heads * width)
      for (int64_t at = part; at < part + width; at += LANES) store(out + at, load(own + at) * local + load(fed + at) * back);
  }
}

// In a walk over whole texts, padding on the left does not count, so that it changes no bit.
static int64_t position_of(const Call *call, int64_t row) {
  const Query query = query_at(call, row);
  if (call->positions.data) return query.position;
  const float *hidden = call->own_mask.data ? head_of(&call->own_mask, query.home, 0) + query.time * call->own_mask.time : NULL;
  int64_t first = 0;
  while (hidden && first < query.time && hidden[first] == -INFINITY) first++;
  return query.time - first;
}

static void place_heads(const Work *work, const Instruction *one, int64_t row, const float *in, float *out) {
  const int64_t width = work->program->head_width, end = one->options[0] * width;
  const float *weights = one->weights;
  if (one->kind == ROTATE) weights += 2 * width * position_of(work->call, work->places ? work->places[row] : work->first + row);
  for (int64_t at = 0; at < end; at += width)
    if (one->kind == ROTATE) rotate(in + at, width, weights, out + at);
    else normalise(in + at, width, 0, weights + at, NULL, one->number, out + at);
  memcpy(out + end, in + end, 4 * (one->width - end));
}

static float halted(const Instruction *one, const float *states, float exit) {
  float best = -INFINITY, depth = exit;
  for (int64_t output = 0; output < one->options[1]; output++) {
    const float logit = dot((const float *)one->weights + output * one->width, states, one->width) + one->bias[output];
    if (logit > best) best = logit, depth = output + 1;
  }
  if (one->options[1] == 1) depth = sigmoid(best) <= (float)one->number ? exit : one->options[0];
  return depth < exit ? depth : exit;
}

static void route(const Work *work, const Instruction *one, int64_t row, const float *in, float *out) {
  const int64_t parts = one->options[0] ?: one->count / 2 ?: 1, width = one->width / (one->options[0] ?: 1);
  const int64_t second = one->options[1], each = one->out_width / parts;
  const float *listed[parts];
  float scales[parts];
  switch (one->kind) {
    case ZEROS: memset(out, 0, 4 * one->out_width); break;
    case INVERSE_RMS: *out = inverse_rms(in, width); break;
    case SINKHORN: sinkhorn(in, parts, second, out); break;
    case COLUMNS:
      for (int64_t part = 0; part < parts; part++) memcpy(out + part * each, in + part * width + second, 4 * each);
      break;
    case RMS_TIMES:
      for (int64_t part = 0; part < parts; part++) rms_times(in + part * width, width, one->weights, each, out + part * each);
      break;
    case MIX: {
      const float *shares = one->other == NONE ? one->weights : at(one->other, work) + row * parts * second;
      for (int64_t part = 0; part < parts; part++) listed[part] = in + part * width;
      for (int64_t result = 0; result < second; result++) mix(listed, parts, width, shares + result, second, out + result * width);
      break;
    }
    case WEIGH:
      for (int64_t part = 0; part < parts; part++)
        listed[part] = at(one->listed[2 * part], work) + row * width, scales[part] = at(one->listed[2 * part + 1], work)[row];
      weigh(listed, parts, width, one->weights, scales, out);
  }
}

static void run_row(const Work *work, const Instruction *one, int64_t row) {
  const int64_t width = one->out_width;
  const float *weights = one->weights;
  float *out = at(one->out, work) + row * width;
  if (one->kind <= LOOK_UP_PLAIN) {
    const int64_t index = index_at(work->call, one, work->first + row);
    if (one->kind == LOOK_UP) copy_row(one->weights, index, out);
    else memcpy(out, weights + index * width, 4 * width);
    return;
  }
  const float *in = at(one->in, work) + row * one->width;
  if (one->kind >= ZEROS) return route(work, one, row, in, out);
  const float *other = one->other == NONE ? one->bias : at(one->other, work) + row * width;
  switch (one->kind) {
    case NORM: return normalise(in, width, one->bias != NULL, weights, one->bias, one->number, out);
    case ACTIVATE: return activate(one->options[0], in, width, out);
    case HALT: *out = halted(one, in, *other); return;
    case NORM_HEADS: case ROTATE: return place_heads(work, one, row, in, out);
    case FEED_BACK:
      return feed_back(work->program, one, in + one->width - width, other, at(*one->listed, work) + row * one->options[1], out);
    case TIMES: weights = other, other = NULL;
  }
  for (int64_t at = 0; at < width; at += LANES) {
    const Floats factor = weights ? load_first(width - at, weights + at) : all(one->number);
    store_first(width - at, out + at, add_floats(other ? load_first(width - at, other + at) : all(0), load_first(width - at, in + at), factor));
  }
}

static void run_code(const Work *whole) {
  const Instruction *const first = whole->program->code, *const end = first + whole->program->count;
  Work some;
  const Work *work = whole;
  for (const Instruction *one = first; one < end; one++) {
    if (one->kind == MERGE) work = whole;
    if (!work->rows) continue;
    // Instructions by row give each thread the same rows.
    if (one > first && (one->kind >= PRODUCT || one[-1].kind >= PRODUCT)) meet(work->team);
    if (one->kind == PRODUCT) {
      const Instruction *next = one + 1;
      while (next < end && next->kind != PRODUCT) next++;
      const Output output = {at(one->out, work), at(one->other, work), one->options[0]};
      multiply(work->team, one->weights, at(one->in, work), work->rows, output,
               work->scratch + work->room * work->program->floats, (next < end ? next : one)->weights);
    } else if (one->kind == STORE) {
      store_pairs(work, one);
    } else if (one->kind == ATTEND) {
      attend_rows(work, one);
    } else if (one->kind == GATHER) {
      some = gathered(whole, one), work = &some;
    } else if (one->kind == MERGE) {
      merge(work, one);
    } else {
      SHARED(work->team, row, work->rows) run_row(work, one, row);
    }
  }
}

static int is_within(int64_t index, int64_t count) { return (uint64_t)index < (uint64_t)count; }

static int has_valid_indices(const Program *program, const Call *call) {
  for (int64_t row = 0; row < call->sentences * call->time; row++) {
    if (call->homes && !is_within(call->homes[row / call->time], call->cache_rows)) return 0;
    const Query query = query_at(call, row);
    if (call->positions.data && !is_within(query.position, call->room)) return 0;
    for (int64_t position = 0; query.history && position <= query.position; position++)
      if (!is_within(query.history[position], call->room * call->beam)) return 0;
  }
  for (const Instruction *one = program->code; one < program->code + program->count; one++)
    for (int64_t row = 0; (one->kind <= LOOK_UP_PLAIN || one->kind == ROTATE) && row < call->sentences * call->time; row++)
      if (one->kind == ROTATE ? position_of(call, row) >= one->options[1] : !is_within(index_at(call, one, row), one->options[0])) return 0;
  return 1;
}

// A product of a few gathered rows may need more than one of all.
static int64_t scratch_bytes(const Program *program, int64_t rows, int64_t threads) {
  const int64_t words = program->most_words;
  return 4 * rows * program->floats + product_scratch(words, rows, threads) + product_scratch(words, 1, threads);
}

// Returns 1 if memory ran out, and 2 if an index is outside its table.
//
// Threads that each take whole sentences through the program never wait for each other, but each
// reads all weights. Where that would cost more, they share the outputs of every instruction.
int run(const Program *program, const Call *call) {
  if (!has_valid_indices(program, call)) return 2;
  const int64_t threads = omp_get_max_threads(), size = call->time, units = call->sentences, count = units * size;
  const int small = program->all_words <= CACHED_WORDS, even = units % threads == 0 || units >= 4 * threads;
  const int apart = even && count >= threads * (small ? FEW_ROWS / 2 : MANY_ROWS);
  const int64_t parts = apart ? least(padded(count / MOST_ROWS + 1, threads), units) : 1;
  const int64_t most = apart ? (units / parts + 1) * size : count, teams = apart ? threads : 1;
  const int64_t bytes = scratch_bytes(program, most, threads / teams), listed = padded(2 * most, 8);
  void *scratch = malloc(64 + bytes * teams + 8 * listed * threads);
  if (!scratch) return 1;
  int64_t *const lists = aligned(scratch) + bytes * teams;
  _Alignas(64) atomic_long arrivals[8] = {0};  // on a cache line of its own
#pragma omp parallel if (!small || count >= FEW_ROWS)
  if (apart) {
    SHARED(ALL_THREADS(NULL), part, parts) {
      const int64_t first = units * part / parts * size, rows = units * (part + 1) / parts * size - first, thread = omp_get_thread_num();
      run_code(&(Work){ALONE, program, call, first, rows, rows, NULL, aligned(scratch) + bytes * thread, lists + listed * thread});
    }
  } else {
    run_code(&(Work){ALL_THREADS(arrivals), program, call, 0, count, count, NULL, aligned(scratch), lists + listed * omp_get_thread_num()});
  }
  free(scratch);
  return 0;
}
