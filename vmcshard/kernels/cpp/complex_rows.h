// Small complex matrices. A row is a few vectors with real and imaginary parts in turn, so that
// a row of 18 or 50 numbers leaves few lanes empty.
#pragma once

#include <algorithm>
#include <vector>

#include "lanes.h"

namespace vmcshard {

namespace shuffles {

// Lane i takes lane (i & kAnd) ^ kXor.
template <int kAnd, int kXor, class V, int... kIndex>
INLINE V within_pairs(V v, std::integer_sequence<int, kIndex...>) {
  return picked<((kIndex & kAnd) ^ kXor)...>(v, v);
}

template <class V, int... kIndex>
INLINE V alternating(Lane<V> even, Lane<V> odd, std::integer_sequence<int, kIndex...>) {
  return picked<(kIndex + kIndex % 2 * int(sizeof...(kIndex)))...>(even - V{}, odd - V{});
}

}  // namespace shuffles

template <class T>
class ComplexRows {
 public:
  using V = Vec<T>;
  using Z = Complex<T>;
  static constexpr int kEach = kLanes<T> / 2;

  ComplexRows(int rows, int columns) : width(ceil_div(columns, kEach)), data_(rows * width) {}

  V* operator[](int row) { return data_.data() + row * width; }
  const V* operator[](int row) const { return data_.data() + row * width; }
  Z* entries(int row) { return reinterpret_cast<Z*>((*this)[row]); }
  const Z* entries(int row) const { return reinterpret_cast<const Z*>((*this)[row]); }

  static INLINE V swapped(V v) { return shuffles::within_pairs<~0, 1>(v, Indices<T>{}); }
  static INLINE V repeated(Z z) { return shuffles::alternating<V>(z.re, z.im, Indices<T>{}); }
  static INLINE V times_i(V v) { return swapped(v) * repeated({-1, 1}); }
  static INLINE V times(Z z, V v) { return z.re * v + z.im * times_i(v); }

  // z, and zeros after it.
  static INLINE V alone(Z z) {
    V v{};
    v[0] = z.re, v[1] = z.im;
    return v;
  }

  // Numbers that add up to Σ a_q b_q.
  static INLINE V dot(const V* a, const V* b, int width) {
    V by_real{}, by_imaginary{};
    for (int w = 0; w < width; ++w) {
      by_real += a[w] * shuffles::within_pairs<~1, 0>(b[w], Indices<T>{});
      by_imaginary += a[w] * shuffles::within_pairs<~1, 1>(b[w], Indices<T>{});
    }
    return by_real + times_i(by_imaginary);
  }

  static INLINE Z sum(V v) {
    v = shuffles::merge_all<2>(&v, 0, kSum);
    return {v[0], v[1]};
  }

  // Number n of `out` becomes the sum of numbers_of(n), up to a whole vector.
  template <class Numbers>
  static INLINE void sum_each(int count, Numbers numbers_of, V* out) {
    for (int first = 0; first < count; first += kEach) {
      V found[2 * kEach];
      for (int n = 0; n < kEach; ++n)
        found[2 * n] = first + n < count ? numbers_of(first + n) : V{};
      *out++ = shuffles::merge_all<2>(found, 1, kSum);
    }
  }

  // A row becomes from[places[0]], from[places[1]], and so on.
  INLINE void gather(int row, const Z* from, const int* __restrict places, int count) {
    char* __restrict into = reinterpret_cast<char*>((*this)[row]);
#pragma GCC unroll 4
    for (int q = 0; q < count; ++q) std::memcpy(into + q * sizeof(Z), from + places[q], sizeof(Z));
  }

  // from[q] is added to entry places[q] of a row.
  INLINE void scatter_add(int row, const Z* from, const int* __restrict places, int count) {
    typedef T Both __attribute__((vector_size(sizeof(Z)), may_alias));
    Both* __restrict into = reinterpret_cast<Both*>((*this)[row]);
#pragma GCC unroll 4
    for (int q = 0; q < count; ++q) into[places[q]] += reinterpret_cast<const Both*>(from)[q];
  }

  // out = Σ_p factor(p) · row p.
  template <class Factor>
  INLINE void combine(int rows, Factor factor, V* out) const {
    in_strips<kBytes == 64 ? 7 : 5>(0, [&](int first, auto strip) INLINE_LAMBDA {
      constexpr int size = strip;
      V by_real[size] = {}, by_imaginary[size] = {};
      const V* row = data_.data() + first;
      for (int p = 0; p < rows; ++p, row += width) {
        const Z z = factor(p);
#pragma GCC unroll 8
        for (int w = 0; w < size; ++w)
          by_real[w] += z.re * row[w], by_imaginary[w] += z.im * row[w];
      }
#pragma GCC unroll 8
      for (int w = 0; w < size; ++w) out[first + w] = by_real[w] + times_i(by_imaginary[w]);
    });
  }

  // Row p += Σ_r factor(r, p) · others[r], from the row `top` on and round. The factors may stand
  // in the column `last`.
  template <int kRank, class Factor>
  INLINE void add_outer(int rows, int top, int last, Factor factor, const V* const* others) {
    const int stride = width;
    in_strips<(kBytes == 64 ? 8 : 5) / kRank>(
        last / kEach, [&](int first, auto strip) INLINE_LAMBDA {
          constexpr int size = strip;
          V plain[kRank * size], turned[kRank * size];
#pragma GCC unroll 8
          for (int n = 0; n < kRank * size; ++n) {
            plain[n] = others[n / size][first + n % size], turned[n] = times_i(plain[n]);
          }
          V* const corner = data_.data() + first;
          for (int done = 0, p = top; done < rows; ++done, ++p) {
            p = p == rows ? 0 : p;
            const Z z[2] = {factor(0, p), factor(kRank - 1, p)};
#pragma GCC unroll 8
            for (int w = 0; w < size; ++w) {
              V v = corner[p * stride + w] + z[0].re * plain[w] + z[0].im * turned[w];
              if constexpr (kRank == 2)
                v = v + z[1].re * plain[size + w] + z[1].im * turned[size + w];
              corner[p * stride + w] = v;
            }
          }
        });
  }

  // Writes a row of labels: the number of each of so many columns, and −1 beyond them.
  void label_columns(int count, Mask<V>* labels) const {
    for (int l = 0; l < width * kLanes<T>; ++l) {
      labels[l / kLanes<T>][l % kLanes<T>] = l < 2 * count ? l / 2 : -1;
    }
  }

  // The column of a row's largest entry, among those whose label is not −1. The label takes the
  // lowest bits of the entry's square.
  INLINE int largest_in(const V* row, const Mask<V>* labels) const {
    using Label = Lane<Mask<V>>;
    constexpr Label kLow = 4095, kHigh = std::numeric_limits<Label>::max() - kLow;
    const auto larger = [](auto a, auto b) INLINE_LAMBDA { return a > b ? a : b; };
    Mask<V> best{};
    for (int w = 0; w < width; ++w) {
      const V square = row[w] * row[w];
      best = larger(best, (Mask<V>(square + swapped(square)) & kHigh) | labels[w]);
    }
    return shuffles::merge_all<2>(&best, 0, larger)[0] & kLow;
  }

  int width;

 private:
  template <int kMost, class Use>
  static INLINE void sized(int first, int size, Use use) {
    if constexpr (kMost > 1) {
      if (size < kMost) return sized<kMost - 1>(first, size, use);
    }
    use(first, std::integral_constant<int, kMost>{});
  }

  // Calls use(first, size) for strips of vectors that fit the registers, and for the one with the
  // vector `last` at the end.
  template <int kMost, class Use>
  INLINE void in_strips(int last, Use use) const {
    int first = last - last % kMost;
    for (int done = 0; done < width; done += kMost) {
      first = first + kMost < width ? first + kMost : 0;
      sized<kMost>(first, width - first, use);
    }
  }

  std::vector<V> data_;
};

}  // namespace vmcshard
