// What the kernels share. They need OpenMP, and AVX2 or AVX-512.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

INLINE int64_t padded(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

// A function named team_* is called by every thread of an OpenMP team, which then share its work.
// They do not wait for each other at its end.

typedef struct {
  const uint32_t *panels;
  const float *scales;  // null for fp32
  const float *bias;
  int64_t outputs, inputs, words;
} Matrix;

// Where a product goes: through ReLU if asked, and then on top of an `addend`, if there is one.
typedef struct {
  float *data;
  const float *addend;
  int64_t relu;
} Output;

// For each row, `team_product` needs so many bytes of scratch.
INLINE int64_t rounded_bytes(const Matrix *matrix) { return matrix->scales ? 4 * matrix->words + 8 : 0; }
void team_product(const Matrix *matrix, const float *states, int64_t count, Output out, void *scratch);

typedef struct {
  const float *data;
  int64_t sentence, head, time;  // strides; that of the features is 1
} View;

// Row r is query r % time of sentence r / time. With `places`, it has the keys and the mask of
// row places[r].
typedef struct {
  int64_t rows, heads, time, width, slots;
  const int64_t *places;
  View queries, keys, values, mask;
  float *out;  // (rows, heads, width)
} Problem;

void team_attend(const Problem *problem);
