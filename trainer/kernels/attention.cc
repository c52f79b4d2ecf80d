// Self-attention with dropout over sequences that lie end to end, from qkv + bias [tokens,
// 3 * hidden] to [tokens, hidden]. A query sees the keys of its sequence within `reach` positions.
//
// Scores exist for one block of queries at a time, and the backward pass computes them again. So
// memory grows with a sequence's length, and not with its square.
#include <cmath>

#include "matrix.h"
#include "rows.h"

namespace trainer {
namespace {

constexpr Index QUERIES = 32;         // in a block
constexpr Index HEADS_IN_A_TASK = 4;  // which share their matrices' memory
enum Part { QUERY, KEY, VALUE };

struct Batch {
  explicit Batch(Call& call)
      : qkv(call.input("qkv", {ANY, ANY})),
        tokens(qkv.shape[0]),
        hidden(qkv.shape[1] / 3),
        heads(call.attribute("heads")),
        size(hidden / heads),
        reach(call.attribute("reach")),
        bias(call.input("bias", {3 * hidden}).as()),
        starts(cut(call.input("lengths", {ANY}))),
        dropout(call, {heads, tokens}, longest) {
    require(size > 0 && qkv.shape[1] == 3 * heads * size, "qkv is not three times whole heads");
  }

  std::vector<Index> cut(const Tensor& lengths) {
    std::vector<Index> found = {0};
    for (Index n = 0; n < lengths.size; ++n) {
      const Index length = lengths.as<Index>()[n];
      require(0 <= length && length <= tokens, "a length is out of range");
      found.push_back(found.back() + length);
      longest = std::max(longest, length);
    }
    require(found.back() == tokens, "the lengths do not add up to the tokens");
    return found;
  }

  Index sequences() const { return starts.size() - 1; }

  // Calls `task(sequence, first head, end head)` for all the work.
  template <class Task>
  void for_heads(Call& call, Task task) const {
    const Index groups = ceil_div(heads, HEADS_IN_A_TASK);
    call.parallel(sequences() * groups, [&](Index number) {
      const Index first = number % groups * HEADS_IN_A_TASK;
      task(number / groups, first, std::min(heads, first + HEADS_IN_A_TASK));
    });
  }

  const Tensor qkv;
  const Index tokens, hidden, heads, size, reach;
  const float* bias;
  Index longest = 0;
  const std::vector<Index> starts;
  const Dropout dropout;
};

// A block of queries, and the whole vectors of keys that they may see.
struct Block {
  Index first, queries, first_key, keys;
};

// One sequence, a head at a time.
template <class T>
struct Sequence {
  // `context` is the output or its gradient, and `d_qkv` is null in the forward pass.
  Sequence(const Batch& batch, Index number, const T* context, const T* d_qkv)
      : batch(batch),
        context(context),
        d_qkv(d_qkv),
        start(batch.starts[number]),
        length(batch.starts[number + 1] - start),
        size(batch.size),
        scale(1 / std::sqrt(float(size))) {}

  void read_head(Index number) {
    head = number;
    for (auto [part, to] : {std::pair<Part, View>{QUERY, q}, {KEY, k}, {VALUE, v}}) {
      const float *bias = batch.bias + column(part), factor = part == QUERY ? scale : 1;
      for (Index t = 0; t < length; ++t) {
        const T* from = batch.qkv.as<T>() + (start + t) * 3 * batch.hidden + column(part);
        float* row = to.row(t);
        for_vectors(size, [=](Index i, auto n) {
          store(row + i, (load(from + i, n) + load(bias + i, n)) * factor);
        });
      }
    }
    transpose(k, length, size, k_transposed);
  }

  Index column(Part part) const { return part * batch.hidden + head * size; }

  const float* mask(const Block& b, Index query) const {
    return batch.dropout.mask(head * batch.tokens + start + b.first + query) + b.first_key;
  }

  // A head's values lie far apart, where the processor does not look ahead by itself.
  void prefetch_next_head(Index token) const {
    const bool is_last = head + 1 == batch.heads;
    token += start + (is_last ? length : 0);
    if (token >= batch.tokens) return;
    const Index hidden = batch.hidden, first = is_last ? 0 : (head + 1) * size;
    prefetch(context + token * hidden + first, size);
    for (Index part : {QUERY, KEY, VALUE}) {
      prefetch(batch.qkv.as<T>() + (3 * token + part) * hidden + first, size);
      if (d_qkv) prefetch(d_qkv + (3 * token + part) * hidden + first, size);
    }
  }

  Block block(Index first) const {
    const Index end = std::min(length, first + QUERIES);
    const Index first_key = std::max<Index>(0, first - batch.reach) / LANES * LANES;
    return {first, end - first, first_key, std::min(length, end + batch.reach) - first_key};
  }

  // Fills `weights` with the block's softmax, and `kept` with the same after dropout.
  void softmax(const Block& b) {
    for (Index i = 0; i < b.queries; ++i) prefetch(mask(b, i), std::min<Index>(b.keys, 128));
    multiply(q.from(b.first, 0), k_transposed.from(0, b.first_key), weights, b.queries, size,
             b.keys);
    const Index keys = b.keys, mask_width = batch.dropout.width() - b.first_key;
    for (Index i = 0; i < b.queries; ++i) {
      prefetch_next_head(b.first + i);
      const Index own = b.first + i - b.first_key;
      const float low = own - batch.reach, high = std::min(own + batch.reach, keys - 1);
      float *row = weights.row(i), *kept_row = kept.row(i);
      Vec tops = all(-INFINITY), totals{};
      for (Index j = 0; j < keys; j += LANES) {
        const Vec key = lane_numbers() + float(j), hidden = all(-INFINITY);
        const Vec score = key < low ? hidden : key > high ? hidden : load(row + j);
        store(row + j, score);
        tops = score > tops ? score : tops;
      }
      const float top = largest(tops);
      for (Index j = 0; j < keys; j += LANES) {
        store(row + j, exp(load(row + j) - top));
        totals += load(row + j);
      }
      const float share = 1 / sum(totals);
      const float* keep = mask(b, i);
      for_vectors(std::min(padded(keys), mask_width), [&](Index j, auto n) {
        const Vec weight = load(row + j) * share;
        store(row + j, weight), store(kept_row + j, weight * load(keep + j, n));
      });
    }
  }

  const Batch& batch;
  const T *context, *d_qkv;
  const Index start, length, size;
  const float scale;
  Index head = 0;
  Matrix q{length, size}, k{length, size}, v{length, size}, k_transposed{size, length};
  Matrix weights{QUERIES, length}, kept{QUERIES, length};
};

template <class From, class To>
void copy_rows(const From* from, Index from_down, To* to, Index to_down, Index rows, Index width) {
  for (Index t = 0; t < rows; ++t, from += from_down, to += to_down) {
    for_vectors(width, [=](Index i, auto n) { store(to + i, load(from + i, n), n); });
  }
}

template <class T>
void forward(Call& call, const Batch& batch) {
  T* y = call.output("y", {batch.tokens, batch.hidden}).as<T>();
  batch.for_heads(call, [&](Index number, Index first_head, Index end_head) {
    Sequence<T> s(batch, number, y, nullptr);
    Matrix context(QUERIES, s.size);
    for (Index head = first_head; head < end_head; ++head) {
      s.read_head(head);
      for (Index first = 0; first < s.length; first += QUERIES) {
        const Block b = s.block(first);
        s.softmax(b);
        multiply(s.kept, s.v.from(b.first_key, 0), context, b.queries, b.keys, s.size);
        T* to = y + (s.start + first) * batch.hidden + head * s.size;
        copy_rows(context.data, context.down, to, batch.hidden, b.queries, s.size);
      }
    }
  });
}

// Turns the gradient of a row of `kept` into that of its scores, in place.
void through_softmax(const float* weights, const float* kept, float* gradient, Index keys) {
  Vec pulls{};
  for (Index j = 0; j < keys; j += LANES) pulls += load(gradient + j) * load(kept + j);
  const float total = sum(pulls);
  for (Index j = 0; j < keys; j += LANES) {
    store(gradient + j, load(gradient + j) * load(kept + j) - load(weights + j) * total);
  }
}

template <class T>
void backward(Call& call, const Batch& batch) {
  const Index hidden = batch.hidden, size = batch.size;
  const T* all_dy = call.input("dy", {batch.tokens, hidden}).as<T>();
  T* d_qkv = call.output("d_qkv", batch.qkv.shape).as<T>();
  ColumnSums d_bias(batch.sequences(), 3 * hidden);
  batch.for_heads(call, [&](Index number, Index first_head, Index end_head) {
    Sequence<T> s(batch, number, all_dy, d_qkv);
    const Index length = s.length;
    Matrix dy(length, size), dq(length, size), dk(length, size), dv(length, size);
    Matrix v_transposed(size, length), d_scores(QUERIES, length);
    for (Index head = first_head; head < end_head; ++head) {
      s.read_head(head);
      transpose(s.v, length, size, v_transposed);
      copy_rows(all_dy + s.start * hidden + head * size, hidden, dy.data, dy.down, length, size);
      dk.clear(), dv.clear();
      for (Index first = 0; first < length; first += QUERIES) {
        const Block b = s.block(first);
        const Index queries = b.queries, keys = b.keys, at = b.first_key;
        s.softmax(b);
        multiply(dy.from(first, 0), v_transposed.from(0, at), d_scores, queries, size, keys);
        for (Index i = 0; i < queries; ++i) {
          through_softmax(s.weights.row(i), s.kept.row(i), d_scores.row(i), keys);
        }
        multiply(d_scores, s.k.from(at, 0), dq.from(first, 0), queries, keys, size);
        multiply(d_scores.transposed(), s.q.from(first, 0), dk.from(at, 0), keys, queries, size,
                 true);
        multiply(s.kept.transposed(), dy.from(first, 0), dv.from(at, 0), keys, queries, size, true);
      }
      for (auto [part, from] : {std::pair<Part, View>{QUERY, dq}, {KEY, dk}, {VALUE, dv}}) {
        float *sums = d_bias.of(number) + s.column(part), factor = part == QUERY ? s.scale : 1;
        for (Index t = 0; t < length; ++t) {
          const float* row = from.row(t);
          T* to = d_qkv + (s.start + t) * 3 * hidden + s.column(part);
          for_vectors(size, [=](Index i, auto n) {
            store(to + i, load(row + i) * factor, n), add_to(sums + i, load(row + i) * factor, n);
          });
        }
      }
    }
  });
  d_bias.output(call, "d_bias");
}

const Op::Specs ATTRIBUTES = {"T: {float, bfloat16}", "heads: int >= 1", "reach: int >= 0"};
const Op FORWARD("TrainerAttention", ATTRIBUTES,
                 {"qkv: T", "bias: float", "lengths: int64", "masks: float", "picks: int64"},
                 {"y: T"}, [](Call& call) {
                   const Batch batch(call);
                   (batch.qkv.is_bf16 ? forward<Bf16> : forward<float>)(call, batch);
                 });
const Op BACKWARD("TrainerAttentionGrad", ATTRIBUTES,
                  {"qkv: T", "bias: float", "lengths: int64", "masks: float", "picks: int64",
                   "dy: T"},
                  {"d_qkv: T", "d_bias: float"}, [](Call& call) {
                    const Batch batch(call);
                    (batch.qkv.is_bf16 ? backward<Bf16> : backward<float>)(call, batch);
                  });

}  // namespace
}  // namespace trainer
