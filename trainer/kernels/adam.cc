// Clip, weight decay and Adam in one pass over a variable, its moments and its gradient.
//
// Ranks on different processors must get the same bits. So each element sees only operations that
// IEEE 754 rounds in one way, and this file is compiled without fused multiply-adds.
#include <algorithm>

#include "vectors.h"

namespace trainer {
namespace {

constexpr Index BLOCK = 1 << 15;

void update(Call& call) {
  const Tensor gradient = call.input("gradient");
  const auto scalar = [&](const char* name) { return *call.input(name, {}).as(); };
  const float factor = scalar("factor"), rate = scalar("rate"), kept = scalar("kept");
  const float beta_1 = scalar("beta_1"), beta_2 = scalar("beta_2"), epsilon = scalar("epsilon");
  const auto variable = [&](const char* name) { return call.variable(name, gradient.shape).as(); };
  float *weight = variable("weight"), *first = variable("m"), *second = variable("v");
  const float* given = gradient.as();
  call.parallel(ceil_div(gradient.size, BLOCK), [&](Index block) {
    const Index start = block * BLOCK;
    for_vectors(std::min(BLOCK, gradient.size - start), [=](Index i, auto n) {
      i += start;
      // A skipped step has a factor of zero, and a gradient that is not finite.
      const Vec g = factor == 0 ? Vec{} : load(given + i, n) * factor;
      Vec m = load(first + i, n), v = load(second + i, n);
      m += (g - m) * (1 - beta_1);
      v += (g * g - v) * (1 - beta_2);
      store(first + i, m, n), store(second + i, v, n);
      store(weight + i, load(weight + i, n) * kept - m * rate / (sqrt(v) + epsilon), n);
    });
  });
}

const Op UPDATE("TrainerAdam", {},
                {"weight: resource", "m: resource", "v: resource", "gradient: float",
                 "factor: float", "rate: float", "kept: float", "beta_1: float", "beta_2: float",
                 "epsilon: float"},
                {}, update);

}  // namespace
}  // namespace trainer
