// The exponential and the logarithm of vectors, which the C library lacks.
#pragma once

#include "lanes.h"

namespace vmcshard {

constexpr double kLog2 = 0.693147180559945309417232121458176568;

template <class V>
struct Format {
  using T = Lane<V>;
  static constexpr bool kDouble = sizeof(T) == 8;
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  // Adding this rounds to an integer, which then stands in the lowest bits.
  static constexpr T kRounder = T(1.5) * T(int64_t{1} << kFractionBits);
  using Bits = Vec<std::conditional_t<kDouble, uint64_t, uint32_t>>;
};

constexpr double factorial(int n) { return n > 1 ? n * factorial(n - 1) : 1; }

// Σ_k x^k / (first + stride k)!, over so many terms. Its even and odd ones are summed apart, so
// that the processor need not wait for each multiplication.
template <int kFirst, int kStride, int kTerms, class V>
INLINE V taylor(V x) {
  if constexpr (kTerms == 1) {
    constexpr double kCoefficient = 1 / factorial(kFirst);
    return filled<V>(kCoefficient);
  } else if constexpr (kTerms <= 4) {
    return taylor<kFirst, kStride, 1>(x) + x * taylor<kFirst + kStride, kStride, kTerms - 1>(x);
  } else {
    return taylor<kFirst, 2 * kStride, (kTerms + 1) / 2>(x * x) +
           x * taylor<kFirst + kStride, 2 * kStride, kTerms / 2>(x * x);
  }
}

// Arguments beyond the range of floats give its ends, and NaN stays NaN.
template <class V>
INLINE V exponential(V x) {
  using F = Format<V>;
  using T = typename F::T;
  const V most = filled<V>(F::kDouble ? 708 : 87);
  x = select(x > most, most, select(x < -most, -most, x));
  const V rounded = x * T(1 / kLog2) + F::kRounder, n = rounded - F::kRounder;
  // log 2 in two parts, of which the first has so few bits that its multiple is exact.
  const V rest = x - n * T(0.693359375) - n * T(-2.12194440054690582767878541823432e-4);
  const auto power = (typename F::Bits(rounded) + F::kBias) << F::kFractionBits;
  return taylor<0, 1, (F::kDouble ? 14 : 8)>(rest) * V(power);
}

template <class V>
INLINE Complex<V> exponential(Complex<V> z) {
  using F = Format<V>;
  using T = typename F::T;
  constexpr int kTerms = F::kDouble ? 11 : 7;
  const V rounded = z.im * T(0.318309886183790671537767526745) + F::kRounder;
  const V n = rounded - F::kRounder;
  const V rest = z.im - n * T(3.140625) - n * T(9.67653589793238462643383279503e-4);
  // An odd multiple of π turns the sign.
  const auto sign = typename F::Bits(rounded) << (8 * sizeof(T) - 1);
  const V size = V(typename F::Bits(exponential(z.re)) ^ sign), square = -rest * rest;
  return {size * taylor<0, 2, kTerms>(square), size * rest * taylor<1, 2, kTerms>(square)};
}

// NaN where the real part is beyond ±most.
template <class X>
INLINE X exponential_within(X x, double most) {
  return select(size_of(re(x)) < Lane<decltype(re(x))>(most), exponential(x), filled<X>(kNaN));
}

// A number exp(logarithm) · factor in each lane, for products beyond the range of floats.
template <class X>
struct Scaled {
  X logarithm = filled<X>(0), factor = filled<X>(1);

  // Moves the factor's power of two into the logarithm.
  INLINE void normalise() {
    using V = decltype(re(factor));
    using F = Format<V>;
    const auto exponent = typename F::Bits(size_of(factor)) >> F::kFractionBits;
    const V biased = V(typename F::Bits(filled<V>(F::kRounder)) + exponent) - F::kRounder;
    logarithm = logarithm + (biased - F::kBias) * Lane<V>(kLog2);
    factor = factor * V((2 * F::kBias - exponent) << F::kFractionBits);
  }
};

// For x > 0. Its factor f in [1, 2) has log f = log √2 + 2 artanh((f − √2) / (f + √2)).
template <class V>
INLINE V logarithm(V x) {
  using T = Lane<V>;
  constexpr T kRoot = 1.41421356237309504880;
  Scaled<V> parts{V{}, x};
  parts.normalise();
  const V s = (parts.factor - kRoot) / (parts.factor + kRoot);
  V series{};
#pragma GCC unroll 11
  for (int n = Format<V>::kDouble ? 21 : 9; n > 0; n -= 2) series = series * s * s + T(2.0 / n);
  return parts.logarithm + T(kLog2 / 2) + s * series;
}

}  // namespace vmcshard
