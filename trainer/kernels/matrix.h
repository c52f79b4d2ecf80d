// The small fp32 matrices of one attention head, which stay in the cache, and their products.
#pragma once

#include <algorithm>

#include "vectors.h"

namespace trainer {

inline Index padded(Index size) { return ceil_div(size, LANES) * LANES; }

// Part of a matrix: element (i, j) is at data[i * down + j * across].
struct View {
  float* data;
  Index down, across;

  float* row(Index i) const { return data + i * down; }
  View from(Index i, Index j) const { return {row(i) + j * across, down, across}; }
  View transposed() const { return {data, across, down}; }
};

// Zeros, with both sides padded to whole vectors.
class Matrix : public View {
 public:
  Matrix(Index rows, Index columns) {
    // An odd number of vectors in a row spreads a column over the whole cache.
    down = padded(columns) | LANES, across = 1;
    storage_.resize(padded(rows) * down / LANES);
    data = reinterpret_cast<float*>(storage_.data());
  }
  Matrix(const Matrix&) = delete;

  void clear() { std::fill(storage_.begin(), storage_.end(), Vec{}); }

 private:
  std::vector<Vec> storage_;
};

inline void transpose(View from, Index rows, Index columns, View to) {
  for (Index j = 0; j < columns; ++j) {
    for (Index i = 0; i < rows; ++i) to.row(j)[i] = from.row(i)[j];
  }
}

constexpr int TILE_ROWS = 4, TILE_VECTORS = LANES == 16 ? 4 : 3;  // as many as fit in registers

template <int VECTORS>
void multiply_strip(View a, View b, View c, Index rows, Index depth, bool add) {
  for (Index first = 0; first < rows; first += TILE_ROWS) {
    Vec sums[TILE_ROWS][VECTORS] = {};
    for (Index k = 0; k < depth; ++k) {
#pragma GCC unroll 4
      for (int i = 0; i < TILE_ROWS; ++i) {
        const float factor = *a.from(first + i, k).data;
#pragma GCC unroll 4
        for (int j = 0; j < VECTORS; ++j) sums[i][j] += factor * load(b.row(k) + j * LANES);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < TILE_ROWS; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < VECTORS; ++j) {
        float* to = c.row(first + i) + j * LANES;
        store(to, add ? load(to) + sums[i][j] : sums[i][j]);
      }
    }
  }
}

// c = a b, or c += a b, for a [rows, depth] and b [depth, columns]. Only `a` may be transposed.
// It also writes the padding of `c`.
inline void multiply(View a, View b, View c, Index rows, Index depth, Index columns,
                     bool add = false) {
  constexpr decltype(&multiply_strip<1>) STRIPS[] = {multiply_strip<1>, multiply_strip<2>,
                                                     multiply_strip<3>, multiply_strip<4>};
  for (Index j = 0; j < columns; j += TILE_VECTORS * LANES) {
    const Index vectors = std::min<Index>(TILE_VECTORS, ceil_div(columns - j, LANES));
    STRIPS[vectors - 1](a, b.from(0, j), c.from(0, j), rows, depth, add);
  }
}

}  // namespace trainer
