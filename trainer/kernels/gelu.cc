// y = GELU(x + bias): z times the normal distribution's CDF at z, or its approximation by tanh.
#include "rows.h"

namespace trainer {
namespace {

// The loops compute so much for each load that the processor does not look far enough ahead.
constexpr Index AHEAD = 512;

struct Normal {
  Vec cdf, density;
};

// The tail by Abramowitz and Stegun's formula 26.2.17, which is within 7.5e-8.
INLINE Normal exact(Vec z) {
  const Vec density = exp(z * z * -0.5f) * 0.3989422804f;
  const Vec t = 1.f / (1.f + 0.2316419f * (z < 0.f ? -z : z));
  Vec series{};
  for (float b : {1.330274429f, -1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f}) {
    series = (series + b) * t;
  }
  const Vec tail = density * series;
  return {z < 0.f ? tail : 1.f - tail, density};
}

// (1 + tanh(u / 2)) / 2 is the sigmoid of u.
INLINE Normal by_tanh(Vec z) {
  constexpr float LINEAR = 1.5957691216f, CUBIC = LINEAR * 0.044715f;
  const Vec u = z * (z * z * CUBIC + LINEAR), t = exp(u < 0.f ? u : -u), r = 1.f / (1.f + t);
  return {u < 0.f ? t * r : r, t * r * r * (z * z * (3 * CUBIC) + LINEAR)};
}

template <Normal normal(Vec)>
void forward(Call& call) {
  const Tensor x = call.input("x", {ANY, ANY}), y = call.output("y", x.shape);
  const Index width = x.shape[1];
  const float* bias = call.input("bias", {width}).as();
  with_type(x, [&](auto type) {
    using T = decltype(type);
    for_rows(call, x.shape[0], [&](Index, Index row) {
      T *in = x.as<T>() + row * width, *out = y.as<T>() + row * width;
      for_vectors(width, [=](Index i, auto n) {
        prefetch(in + i + AHEAD, 1), prefetch(out + i + AHEAD, 1);
        const Vec z = load(in + i, n) + load(bias + i, n);
        store(out + i, z * normal(z).cdf, n);
      });
    });
  });
}

template <Normal normal(Vec)>
void backward(Call& call) {
  const Tensor x = call.input("x", {ANY, ANY}), dy = call.input("dy", x.shape);
  const Tensor dx = call.output("dx", x.shape);
  const Index rows = x.shape[0], width = x.shape[1];
  const float* bias = call.input("bias", {width}).as();
  ColumnSums d_bias(ceil_div(rows, BLOCK_ROWS), width);
  with_type(x, [&](auto type) {
    using T = decltype(type);
    for_rows(call, rows, [&](Index block, Index row) {
      T *in = x.as<T>() + row * width, *d = dy.as<T>() + row * width;
      T* out = dx.as<T>() + row * width;
      float* sums = d_bias.of(block);
      for_vectors(width, [=](Index i, auto n) {
        for (const T* each : {in, d, out}) prefetch(each + i + AHEAD, 1);
        const Vec z = load(in + i, n) + load(bias + i, n);
        const auto [cdf, density] = normal(z);
        const Vec dz = load(d + i, n) * (cdf + z * density);
        store(out + i, dz, n), add_to(sums + i, dz, n);
      });
    });
  });
  d_bias.output(call, "d_bias");
}

const Op::Specs TYPES{"T: {float, bfloat16}"}, GIVEN{"x: T", "bias: float"};
const Op::Specs PULLED{"x: T", "bias: float", "dy: T"}, GRADIENTS{"dx: T", "d_bias: float"};
const Op FORWARD("TrainerGelu", TYPES, GIVEN, {"y: T"}, forward<exact>);
const Op BACKWARD("TrainerGeluGrad", TYPES, PULLED, GRADIENTS, backward<exact>);
const Op TANH_FORWARD("TrainerTanhGelu", TYPES, GIVEN, {"y: T"}, forward<by_tanh>);
const Op TANH_BACKWARD("TrainerTanhGeluGrad", TYPES, PULLED, GRADIENTS, backward<by_tanh>);

}  // namespace
}  // namespace trainer
