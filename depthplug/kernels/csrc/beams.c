// `Beams.advance` of search/beams.py in one call, on the same tensors, which that class describes.
#include "kernels.h"

enum { PARALLEL_SCORES = 1 << 15, RUN = 8 * LANES };

typedef struct {
  float total, token, exit, previous;
} Entry;

typedef struct {
  int64_t beam, count, steps, prefix_length, pad, eos, unk, min_len;
  int64_t *lengths, *limits, *prefixes, *tokens, *parents, *ranks, *ended, *history;
  float *totals;
  Entry *log;
  double unkpen;
} Beams;

// The largest logit of each whole RUN, by lane. Most runs then need no second look.
static Floats find_tops(const float *logits, int64_t types, Floats *tops) {
  Floats top = all(-INFINITY);
  for (int64_t at = 0; at + RUN <= types; at += RUN) {
    Floats own = load(logits + at);
    UNROLLED for (int v = LANES; v < RUN; v += LANES) own = larger(own, load(logits + at + v));
    top = larger(top, tops[at / RUN] = own);
  }
  for (int64_t at = types / RUN * RUN; at < types; at += LANES)
    top = larger(top, first_or(types - at, load_first(types - at, logits + at), top));
  return top;
}

// The logarithm of the softmax's denominator.
static float normaliser(const float *logits, int64_t types, float largest) {
  const int64_t whole = types / LANES * LANES;
  Floats sums = all(0);
  for (int64_t at = 0; at < whole; at += LANES) sums += exponential(load(logits + at) - largest);
  sums += keep_first(types - whole, exponential(load_first(types - whole, logits + whole) - largest));
  return largest + logf(sum_of(sums));
}

// Among equals, the earlier stays first. Until the end, `previous` is the parent.
INLINE void offer(Entry *best, int64_t count, float total, int64_t token, int64_t parent) {
  int64_t rank = count - 1;
  if (!(total > best[rank].total)) return;
  for (; rank > 0 && total > best[rank - 1].total; rank--) best[rank] = best[rank - 1];
  best[rank] = (Entry){total, token, 0, parent};
}

static void offer_all(const Beams *b, Entry *best, const float *row, int64_t types, int64_t normalised, float total,
                      int64_t forced, int64_t parent, int64_t step) {
  Floats tops[types / RUN + 1];
  const float largest = largest_of(find_tops(row, types, tops));
  const float offset = normalised ? 0 : normaliser(row, types, largest), unknown = row[b->unk] - offset;
  if (forced >= 0) {
    const float penalty = forced == b->unk && b->unkpen < INFINITY ? b->unkpen : 0;
    if (forced != b->pad && forced < types) offer(best, b->count, row[forced] - offset - penalty + total, forced, parent);
    return;
  }
  const int64_t early = step < b->min_len ? b->eos : -1;
  for (int64_t at = 0; at < types; at += LANES) {
    while (at % RUN == 0 && at + RUN < types && !above_first(LANES, tops[at / RUN] - offset + total, all(best[b->count - 1].total)))
      at += RUN;
    const Floats some = load_first(types - at, row + at) - offset + total;
    unsigned better = above_first(types - at, some, all(best[b->count - 1].total));
    for (; better; better &= better - 1) {
      const int64_t token = at + __builtin_ctz(better);
      if (token != b->pad && token != b->unk && token != early)
        offer(best, b->count, row[token] - offset + total, token, parent);
    }
  }
  offer(best, b->count, unknown - (float)b->unkpen + total, b->unk, parent);
}

// Gives each hypothesis its parent's slots, and a new one after its `length` tokens.
static void follow_parents(const Beams *b, int64_t *history, const int64_t *parents, int64_t length) {
  int64_t slots[b->beam];
  for (int64_t position = 0; position <= length; position++) {
    for (int64_t one = 0; one < b->beam; one++)
      slots[one] = position < length ? history[parents[one] * b->steps + position] : position * b->beam + one;
    for (int64_t one = 0; one < b->beam; one++) history[one * b->steps + position] = slots[one];
  }
}

// `logits` are (sentences, hypotheses, columns), and log-probabilities already if `normalised`. The sentences'
// `rows` and the columns' `types` are null if they are all in order. `exits` are (sentences, hypotheses), or null
// if all are `depth`. Returns how many of the sentences are done.
int64_t advance(const Beams *b, const float *logits, int64_t sentences, int64_t hypotheses, int64_t columns,
                int64_t normalised, const int64_t *rows, const int64_t *types, const float *exits, int64_t depth) {
  const int64_t beam = b->beam;
  int64_t done = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : done) \
    if (sentences > 1 && sentences * hypotheses * columns >= PARALLEL_SCORES)
  for (int64_t sentence = 0; sentence < sentences; sentence++) {
    const int64_t s = rows ? rows[sentence] : sentence, step = b->lengths[s];
    Entry *best = b->log + (s * b->steps + step) * b->count;
    float *totals = b->totals + s * beam;
    int64_t *tokens = b->tokens + s * beam, *parents = b->parents + s * beam, *ranks = b->ranks + s * beam;
    if (*totals == -INFINITY && ++done) continue;
    int64_t forced = step >= b->limits[s] ? b->eos : b->prefixes[s * b->prefix_length + least(step, b->prefix_length - 1)];
    if (types && forced >= 0) {
      int64_t column = 0;
      while (column < columns && types[column] != forced) column++;
      forced = column;
    }
    for (int64_t rank = 0; rank < b->count; rank++) best[rank] = (Entry){-INFINITY, b->eos, 0, 0};
    for (int64_t parent = 0; parent < hypotheses; parent++) {
      const float *row = logits + (sentence * hypotheses + parent) * columns;
      // A token only lowers a total, unless a negative penalty raises it.
      if (totals[parent] - (b->unkpen < 0 ? b->unkpen : 0) > best[b->count - 1].total)
        offer_all(b, best, row, columns, normalised, totals[parent], forced, parent, step);
    }

    int64_t open = 0;
    for (int64_t rank = 0; rank < b->count; rank++) {
      const int64_t parent = best[rank].previous;
      if (types) best[rank].token = types[(int64_t)best[rank].token];
      best[rank].exit = exits ? exits[sentence * hypotheses + parent] : depth;
      best[rank].previous = ranks[parent];
      if (best[rank].token == b->eos) b->ended[s] += rank < beam && best[rank].total > -INFINITY;
      else if (open < beam) parents[open++] = parent;
    }
    for (int64_t rank = 0, kept = 0; kept < open; rank++)
      if (best[rank].token != b->eos)
        tokens[kept] = best[rank].token, totals[kept] = best[rank].total, ranks[kept++] = rank;
    if (b->ended[s] >= beam) open = 0;
    done += !open;
    for (int64_t rest = open; rest < beam; rest++)  // These fill the tensors, and can never win.
      tokens[rest] = tokens[0], parents[rest] = open ? parents[0] : 0, totals[rest] = -INFINITY;
    b->lengths[s] += open > 0;
    if (open && beam > 1) follow_parents(b, b->history + s * beam * b->steps, parents, step + 1);
  }
  return done;
}
