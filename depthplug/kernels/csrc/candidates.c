// The best continuations of a beam, in one pass over the scores.
#include "kernels.h"

enum { PARALLEL_SCORES = 1 << 16 };

// Of (sentences, hypotheses, types) `scores` plus (sentences, hypotheses) `totals`, each sentence's
// `count` largest, the earlier first among equals. Those that are missing are minus infinity.
void best_candidates(const float *scores, const float *totals, int64_t sentences, int64_t hypotheses,
                     int64_t types, int64_t count, float *sums, int64_t *parents, int64_t *tokens) {
#pragma omp parallel for if (sentences > 1 && sentences * hypotheses * types >= PARALLEL_SCORES)
  for (int64_t sentence = 0; sentence < sentences; sentence++) {
    float *best = sums + sentence * count;
    int64_t *places = tokens + sentence * count;
    for (int64_t rank = 0; rank < count; rank++) best[rank] = -INFINITY, places[rank] = 0;
    for (int64_t parent = 0; parent < hypotheses; parent++) {
      const float *row = scores + (sentence * hypotheses + parent) * types;
      const float total = totals[sentence * hypotheses + parent];
      for (int64_t at = 0; at < types; at += LANES) {
        const Floats some = load_first(types - at, row + at) + total;
        unsigned better = above_first(types - at, some, all(best[count - 1]));
        for (; better; better &= better - 1) {
          const int64_t token = at + __builtin_ctz(better);
          const float sum = row[token] + total;
          int64_t rank = count - 1;
          if (sum <= best[rank]) continue;
          for (; rank > 0 && sum > best[rank - 1]; rank--)
            best[rank] = best[rank - 1], places[rank] = places[rank - 1];
          best[rank] = sum, places[rank] = parent * types + token;
        }
      }
    }
    for (int64_t rank = 0; rank < count; rank++)
      parents[sentence * count + rank] = places[rank] / types, places[rank] %= types;
  }
}
