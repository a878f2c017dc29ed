// The int8 tiles of products.c on Intel's matrix unit, which takes 16 rows by 16 words of a panel.
enum { AMX_ROWS = 6 };  // the fewest that it serves

// The group at `start`, as blocks of 32 rows by two panels. Each fetches its share of the `next`.
static void amx_tiles(const Matrix *given, int64_t start, Rows rows, Output out, const uint32_t *next) {
  const Matrix matrix = *given;
  const int64_t blocks = padded(rows.count, 32) / 32, lines = (32 + blocks - 1) / blocks;
  int32_t sums[32][32] __attribute__((aligned(64)));
  for (int64_t at = start; at < start + GROUP; at += 2 * PANEL)
    for (int64_t first = 0; first < rows.count; first += 32) {
      const uint32_t *left = matrix.panels[at / PANEL], *right = matrix.panels[at / PANEL + 1];
      const uint32_t *upper = rows.words + first * rows.stride, *lower = upper + 16 * rows.stride;
      const int64_t count = least(rows.count - first, 32);
      for (int64_t row = first; row < first + count; row++) {
        __builtin_prefetch(out.data + row * matrix.outputs + at, 1);
        __builtin_prefetch(out.data + row * matrix.outputs + at + PANEL, 1);
      }
      _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
      for (int64_t word = 0; word < matrix.words; word += 16) {
        _tile_loadd(4, upper + word, 4 * rows.stride);
        _tile_loadd(6, left + word * PANEL, 64);
        _tile_dpbusd(0, 4, 6);
        _tile_loadd(7, right + word * PANEL, 64);
        _tile_dpbusd(1, 4, 7);
        if (count > 16) {
          _tile_loadd(5, lower + word, 4 * rows.stride);
          _tile_dpbusd(2, 5, 6);
          _tile_dpbusd(3, 5, 7);
        }
        for (int64_t line = 0; line < lines; line++, next += PANEL) __builtin_prefetch(next, 0, 2);
      }
      _tile_stored(0, &sums[0][0], 128); _tile_stored(1, &sums[0][16], 128);
      _tile_stored(2, &sums[16][0], 128); _tile_stored(3, &sums[16][16], 128);
      for (int64_t row = 0; row < count; row++) {
        finish(1, load(sums[row]), &matrix, at, rows, first + row, out);
        finish(1, load(sums[row] + PANEL), &matrix, at + PANEL, rows, first + row, out);
      }
    }
}
