// Work on the rows of a [tokens, width] matrix, cut the same way for any number of threads.
#pragma once

#include <algorithm>

#include "vectors.h"

namespace trainer {

constexpr Index BLOCK_ROWS = 64;

// Calls `each(block, row)` for all rows. One thread takes a block's rows, in order.
template <class Each>
void for_rows(Call& call, Index rows, Each each) {
  call.parallel(ceil_div(rows, BLOCK_ROWS), [&](Index block) {
    const Index first = block * BLOCK_ROWS, end = std::min(rows, first + BLOCK_ROWS);
    for (Index row = first; row < end; ++row) each(block, row);
  });
}

// Each block sums its own rows, and the blocks are added in order at the end.
class ColumnSums {
 public:
  ColumnSums(Index blocks, Index width) : width_(width), parts_(blocks * width) {}

  float* of(Index block) { return parts_.data() + block * width_; }

  void output(Call& call, const char* name) {
    float* total = call.output(name, {width_}).as();
    std::fill_n(total, width_, 0.f);
    for (const float* part = of(0); part < parts_.data() + parts_.size(); part += width_) {
      for_vectors(width_, [&](Index i, auto n) { add_to(total + i, load(part + i, n), n); });
    }
  }

 private:
  Index width_;
  std::vector<float> parts_;
};

// Dropout as in nn/dropout.py: the input "picks" chooses rows of the table "masks".
class Dropout {
 public:
  Dropout(Call& call, const Shape& picks_shape, Index least_width)
      : masks_(call.input("masks", {ANY, ANY})),
        picks_(call.optional("picks", picks_shape)),
        ones_(least_width, 1.f) {
    require(!picks_.size || masks_.shape[1] >= least_width, "the masks are too narrow");
    const auto is_row = [&](Index pick) { return 0 <= pick && pick < masks_.shape[0]; };
    const Index* picks = picks_.as<Index>();
    require(std::all_of(picks, picks + picks_.size, is_row), "a pick is not a row of the masks");
  }

  // What to multiply by. With no picks, that is 1 everywhere.
  const float* mask(Index number) const {
    return picks_.size ? masks_.as() + picks_.as<Index>()[number] * width() : ones_.data();
  }

  Index width() const { return picks_.size ? masks_.shape[1] : Index(ones_.size()); }

 private:
  Tensor masks_, picks_;
  std::vector<float> ones_;
};

}  // namespace trainer
