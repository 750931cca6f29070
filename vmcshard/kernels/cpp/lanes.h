// What moves numbers between the lanes of vectors, and between those and memory.
#pragma once

#include <cstring>

#include "vectors.h"

namespace vmcshard {

namespace shuffles {

// Lanes kIndex of a, where the numbers past its last lane go on in b.
template <int... kIndex, class X>
INLINE X picked(X a, X b) {
  if constexpr (kIsComplex<X>) {
    return {picked<kIndex...>(a.re, b.re), picked<kIndex...>(a.im, b.im)};
  } else {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, kIndex...);
#else
    return __builtin_shuffle(a, b, Mask<X>{kIndex...});
#endif
  }
}

// Combines lanes i and i ^ kBit: those of b where i has that bit, and those of a elsewhere.
template <int kBit, class X, class Combine, int... kIndex>
INLINE X merge(X a, X b, Combine combine, std::integer_sequence<int, kIndex...>) {
  constexpr int kWidth = sizeof...(kIndex);
  return combine(picked<(kIndex + (kIndex & kBit ? kWidth : 0))...>(a, b),
                 picked<((kIndex ^ kBit) + (kIndex & kBit ? kWidth : 0))...>(a, b));
}

// Merges every kBit-th of the vectors that lie `stride` apart.
template <int kBit, class X, class Combine>
INLINE X merge_all(const X* x, int64_t stride, Combine combine) {
  constexpr int kWidth = kLanes<Lane<decltype(re(*x))>>;
  if constexpr (kBit == kWidth) {
    return *x;
  } else {
    const X a = merge_all<2 * kBit>(x, stride, combine);
    const X b = merge_all<2 * kBit>(x + kBit * stride, stride, combine);
    return merge<kBit>(a, b, combine, std::make_integer_sequence<int, kWidth>{});
  }
}

template <int kBit, class X, int... kIndex>
INLINE void transpose(X* x, std::integer_sequence<int, kIndex...> lanes) {
  constexpr int kWidth = sizeof...(kIndex);
  if constexpr (kBit < kWidth) {
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) {
      if (i & kBit) continue;
      const X a = x[i], b = x[i + kBit];
      x[i] = picked<(kIndex & kBit ? kIndex - kBit + kWidth : kIndex)...>(a, b);
      x[i + kBit] = picked<(kIndex & kBit ? kIndex + kWidth : kIndex + kBit)...>(a, b);
    }
    transpose<2 * kBit>(x, lanes);
  }
}

template <class V, int... kIndex>
INLINE Complex<V> apart(V a, V b, std::integer_sequence<int, kIndex...>) {
  return {picked<(2 * kIndex)...>(a, b), picked<(2 * kIndex + 1)...>(a, b)};
}

template <int kHalf, class V, int... kIndex>
INLINE V in_turn(Complex<V> z, std::integer_sequence<int, kIndex...>) {
  constexpr int kWidth = sizeof...(kIndex);
  return picked<(kHalf * kWidth / 2 + kIndex / 2 + kIndex % 2 * kWidth)...>(z.re, z.im);
}

}  // namespace shuffles

template <class T>
using Indices = std::make_integer_sequence<int, kLanes<T>>;

// From and to memory that need not be aligned.
template <class T>
INLINE auto load(const T* from) {
  Vec<T> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class V>
INLINE void store(V vector, Lane<V>* to) {
  std::memcpy(to, &vector, sizeof vector);
}

template <class T>
INLINE Complex<Vec<T>> load(const Complex<T>* from) {
  return shuffles::apart(load(&from[0].re), load(&from[kLanes<T> / 2].re), Indices<T>{});
}

template <class T>
INLINE void store(Complex<Vec<T>> vector, Complex<T>* to) {
  store(shuffles::in_turn<0>(vector, Indices<T>{}), &to[0].re);
  store(shuffles::in_turn<1>(vector, Indices<T>{}), &to[kLanes<T> / 2].re);
}

// Swaps lane i of x[j] with lane j of x[i].
template <class X, int kWidth>
INLINE void transpose(X (&x)[kWidth]) {
  shuffles::transpose<1>(x, std::make_integer_sequence<int, kWidth>{});
}

constexpr auto kSum = [](auto a, auto b) INLINE_LAMBDA { return a + b; };
constexpr auto kProduct = [](auto a, auto b) INLINE_LAMBDA { return a * b; };

// The sum or product of the lanes of x.
template <class X, class Combine>
INLINE Number reduce(X x, Combine combine) {
  return lane(shuffles::merge_all<1>(&x, 0, combine), 0);
}

// Lane i of the result reduces x[i]. That is much cheaper than reducing them one by one.
template <class X, class Combine>
INLINE X reduce_each(const X* x, Combine combine) {
  return shuffles::merge_all<1>(x, 1, combine);
}

}  // namespace vmcshard
