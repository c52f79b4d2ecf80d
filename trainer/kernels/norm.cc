// y = LayerNorm(dropout(x + bias) + residual) * gain + shift, with y in fp32.
#include <cmath>

#include "rows.h"

namespace trainer {
namespace {

struct Norm {
  explicit Norm(Call& call)
      : x(call.input("x", {ANY, ANY})),
        rows(x.shape[0]),
        width(x.shape[1]),
        bias(call.input("bias", {width}).as()),
        gain(call.input("gain", {width}).as()),
        residual(call.optional("residual", x.shape)),
        dropout(call, {rows}, width),
        epsilon(call.attribute("epsilon")) {}

  // Writes a row less its mean to `centred`, and returns one over its standard deviation.
  template <class T>
  float centre(Index row, float* centred) const {
    const T* in = x.as<T>() + row * width;
    const float* mask = dropout.mask(row);
    const float* added = residual.size ? residual.as() + row * width : nullptr;
    Vec sums{}, squares{};
    for_vectors(width, [&](Index i, auto n) {
      Vec total = (load(in + i, n) + load(bias + i, n)) * load(mask + i, n);
      if (added) total += load(added + i, n);
      store(centred + i, total, n);
      sums += total;
    });
    const float mean = sum(sums) / width;
    for_vectors(width, [&](Index i, auto n) {
      add_to(centred + i, all(-mean), n);
      squares += load(centred + i, n) * load(centred + i, n);
    });
    return 1 / std::sqrt(sum(squares) / width + epsilon);
  }

  const Tensor x;
  const Index rows, width;
  const float *bias, *gain;
  const Tensor residual;
  const Dropout dropout;
  const float epsilon;
};

void forward(Call& call) {
  const Norm norm(call);
  const float* shift = call.input("shift", {norm.width}).as();
  float* y = call.output("y", norm.x.shape).as();
  with_type(norm.x, [&](auto type) {
    for_rows(call, norm.rows, [&](Index, Index row) {
      float* out = y + row * norm.width;
      const float scale = norm.centre<decltype(type)>(row, out);
      for_vectors(norm.width, [&](Index i, auto n) {
        store(out + i, load(out + i, n) * scale * load(norm.gain + i, n) + load(shift + i, n), n);
      });
    });
  });
}

// Normalises each row again, which costs less than keeping it from the forward pass.
void backward(Call& call) {
  const Norm norm(call);
  const Index width = norm.width, blocks = ceil_div(norm.rows, BLOCK_ROWS);
  const float* all_dy = call.input("dy", norm.x.shape).as();
  const Tensor all_dx = call.output("dx", norm.x.shape);
  float* d_residual = call.output("d_residual", norm.x.shape).as();
  ColumnSums d_bias(blocks, width), d_gain(blocks, width), d_shift(blocks, width);
  with_type(norm.x, [&](auto type) {
    using T = decltype(type);
    for_rows(call, norm.rows, [&](Index block, Index row) {
      const float *dy = all_dy + row * width, *mask = norm.dropout.mask(row);
      float *bias_sums = d_bias.of(block), *gain_sums = d_gain.of(block);
      float* shift_sums = d_shift.of(block);
      float* out = d_residual + row * width;  // It holds the centred row until the last loop.
      T* dx = all_dx.as<T>() + row * width;
      const float scale = norm.centre<T>(row, out);
      Vec pulls{}, products{};
      for_vectors(width, [&](Index i, auto n) {
        const Vec d = load(dy + i, n), normal = load(out + i, n) * scale;
        const Vec pull = d * load(norm.gain + i, n);
        pulls += pull, products += pull * normal;
        add_to(gain_sums + i, d * normal, n), add_to(shift_sums + i, d, n);
      });
      const float mean = sum(pulls) / width, slope = sum(products) / width * scale;
      for_vectors(width, [&](Index i, auto n) {
        const Vec pull = load(dy + i, n) * load(norm.gain + i, n);
        const Vec d_total = (pull - mean - load(out + i, n) * slope) * scale;
        const Vec kept = d_total * load(mask + i, n);
        store(out + i, d_total, n), store(dx + i, kept, n), add_to(bias_sums + i, kept, n);
      });
    });
  });
  d_bias.output(call, "d_bias"), d_gain.output(call, "d_gain"), d_shift.output(call, "d_shift");
}

const Op::Specs ATTRIBUTES = {"T: {float, bfloat16}", "epsilon: float"};
const Op FORWARD("TrainerNorm", ATTRIBUTES,
                 {"x: T", "bias: float", "residual: float", "gain: float", "masks: float",
                  "picks: int64", "shift: float"},
                 {"y: float"}, forward);
const Op BACKWARD("TrainerNormGrad", ATTRIBUTES,
                  {"x: T", "bias: float", "residual: float", "gain: float", "masks: float",
                   "picks: int64", "dy: float"},
                  {"dx: T", "d_bias: float", "d_residual: float", "d_gain: float",
                   "d_shift: float"},
                  backward);

}  // namespace
}  // namespace trainer
