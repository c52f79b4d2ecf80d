// Vectors of floats as wide as the instruction set that is compiled for, in the vector extensions
// of GCC and Clang. Arithmetic is in fp32, whatever the type in memory.
#pragma once

#include <cstring>
#include <type_traits>

#include "op.h"

#define INLINE inline __attribute__((always_inline))

namespace trainer {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

using Vec = float __attribute__((vector_size(4 * LANES)));
using Bits = uint32_t __attribute__((vector_size(4 * LANES)));
using Halves = uint16_t __attribute__((vector_size(2 * LANES)));

// Calls `each(i, n)` for the vectors of a row. `n` is LANES, or less at the row's end.
// With `auto n`, whole vectors get code of their own, in which it is a constant.
template <class Each>
INLINE void for_vectors(Index width, Each each) {
  Index i = 0;
  for (; i + LANES <= width; i += LANES) each(i, std::integral_constant<int, LANES>());
  if (i < width) each(i, int(width - i));
}

// The first `n` lanes come from memory, and the rest are zero.
INLINE Vec load(const float* from, int n = LANES) {
  Vec x{};
  std::memcpy(&x, from, n * sizeof(float));
  return x;
}

INLINE Vec load(const Bf16* from, int n = LANES) {
  Halves x{};
  std::memcpy(&x, from, n * sizeof(Bf16));
  return Vec(__builtin_convertvector(x, Bits) << 16);
}

INLINE void store(float* to, Vec x, int n = LANES) { std::memcpy(to, &x, n * sizeof(float)); }

INLINE void store(Bf16* to, Vec x, int n = LANES) {
  const Bits bits = Bits(x), nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  const Halves low = __builtin_convertvector((x == x ? nearest_even : ~Bits{}) >> 16, Halves);
  std::memcpy(to, &low, n * sizeof(Bf16));
}

INLINE void add_to(float* total, Vec x, int n = LANES) { store(total, load(total, n) + x, n); }

// Starts to bring `count` values into the cache.
template <class T>
INLINE void prefetch(const T* from, Index count) {
  for (Index i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(from + i, 0, 2);
  asm volatile("");  // Or GCC drops the calls to a function that only prefetches.
}

INLINE Vec all(float value) { return value - Vec{}; }

INLINE Vec lane_numbers() {
  Vec numbers;
  for (int i = 0; i < LANES; ++i) numbers[i] = i;
  return numbers;
}

// Combines the lanes in pairs, which is quicker than one by one.
template <class Combine>
INLINE float across_lanes(Vec x, Combine combine) {
  float lanes[LANES];
  store(lanes, x);
#pragma GCC unroll 4
  for (int half = LANES / 2; half; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

INLINE float sum(Vec x) {
  return across_lanes(x, [](float a, float b) { return a + b; });
}

INLINE float largest(Vec x) {
  return across_lanes(x, [](float a, float b) { return a > b ? a : b; });
}

INLINE Vec sqrt(Vec x) {
  for (int i = 0; i < LANES; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// e^x for x <= 0, to fp32's precision: 2^n e^r with |r| <= ln(2) / 2, and e^r by its series.
INLINE Vec exp(Vec x) {
  constexpr float ROUNDS = 0x1.8p23f;  // Adding this leaves the nearest integer in the last bits.
  constexpr double LN2 = 0.6931471805599453, LN2_HIGH = 355.0 / 512;  // n * LN2_HIGH is exact.
  const Vec shifted = x * float(1 / LN2) + ROUNDS, n = shifted - ROUNDS;
  const Vec r = x - n * float(LN2_HIGH) - n * float(LN2 - LN2_HIGH);
  Vec series = all(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) {
    series = series * r + term;
  }
  return x < -87.f ? Vec{} : series * Vec((Bits(shifted) + 127) << 23);
}

}  // namespace trainer
