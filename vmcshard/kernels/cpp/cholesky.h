// The Cholesky factor of a Hermitian matrix in bands, and solves with it.
#pragma once

#include <cmath>

#include "hermitian.h"

namespace vmcshard {

// column − Σ_k columns[k] · factor(k).
template <class C, class Factor>
INLINE void subtract_columns(C& column, const C* columns, int64_t count, Factor factor) {
  typename C::Block rest[C::kBlocks];
#pragma GCC unroll 24
  for (int b = 0; b < C::kBlocks; ++b) rest[b] = column.block(b);
  for (int64_t k = 0; k < count; ++k) {
    const auto minus = in_every_lane(-factor(k));
#pragma GCC unroll 24
    for (int b = 0; b < C::kBlocks; ++b)
      rest[b] = plus_product(rest[b], columns[k].block(b), minus);
  }
#pragma GCC unroll 24
  for (int b = 0; b < C::kBlocks; ++b) column.set_block(b, rest[b]);
}

// Σ_i conj(a_i) b_i.
template <class C>
INLINE typename C::Value overlap(const C& a, const C& b) {
  auto lanes = conj(a.block(0)) * b.block(0);
#pragma GCC unroll 24
  for (int n = 1; n < C::kBlocks; ++n) lanes = plus_product(lanes, conj(a.block(n)), b.block(n));
  return narrowed<typename C::Value>(reduce(lanes, kSum));
}

// Finishes tile j of a band that holds A there, so that the band times the adjoint of the factor's
// band j gives that. `shift` is given only for the factor's own band j.
template <class C>
void eliminate(C* band, int rows, const C* factor, int64_t j, int64_t size,
               const typename C::T* shift = nullptr) {
  using T = typename C::T;
  const C *other = factor + band_start(j), *pivots = other + j * kBand;
  C* const tile = band + j * kBand;
  add_product(-1, band, other, j * kBand, tile, rows, rows_in(j, size));
  for (int n = 0; n < rows_in(j, size); ++n) {
    subtract_columns(tile[n], tile, n, [&](int k) { return conj(pivots[k].at(n)); });
    T pivot = pivots[n].parts[0][n];
    if (shift) {
      for (int above = 0; above <= n; ++above) tile[n].set(above, {});
      pivot = std::sqrt(tile[n].parts[0][n] = pivot + *shift);
    }
    const Vec<T> inverse = in_every_lane(1 / pivot);
    for (int b = 0; b < C::kBlocks; ++b) tile[n].set_block(b, tile[n].block(b) * inverse);
  }
}

// x becomes L⁻¹ x.
template <class C>
void substitute_forwards(const C* factor, int64_t size, typename C::Value* x) {
  for (int64_t i = 0; i < ceil_div(size, kBand); ++i) {
    const C *band = factor + band_start(i), *pivots = band + i * kBand;
    C rest{};
    for (int n = 0; n < rows_in(i, size); ++n) rest.set(n, x[i * kBand + n]);
    subtract_columns(rest, band, i * kBand, [&](int64_t k) { return x[k]; });
    for (int n = 0; n < rows_in(i, size); ++n) {
      const auto found = x[i * kBand + n] = rest.at(n) * (1 / pivots[n].parts[0][n]);
      subtract_columns(rest, pivots + n, 1, [&](int64_t) { return found; });
    }
  }
}

// x becomes L⁻† x.
template <class C>
void substitute_backwards(const C* factor, int64_t size, typename C::Value* x) {
  for (int64_t i = ceil_div(size, kBand) - 1; i >= 0; --i) {
    const C *band = factor + band_start(i), *pivots = band + i * kBand;
    C found{};
    for (int n = rows_in(i, size) - 1; n >= 0; --n) {
      auto& entry = x[i * kBand + n];
      found.set(n, entry = (entry - overlap(pivots[n], found)) * (1 / pivots[n].parts[0][n]));
    }
    for (int64_t k = 0; k < i * kBand; ++k) x[k] = x[k] - overlap(band[k], found);
  }
}

// L with L L† = A + shift, or NaN if there is none. A thread takes a whole band, and follows the
// bands above it as they end.
template <class C>
void factorise(Call& call) {
  using T = typename C::T;
  const T shift = re(call.input<typename C::Value>()[0]);
  const C* const matrix = reinterpret_cast<const C*>(call.input<T>().data);
  C* const factor = reinterpret_cast<C*>(call.output<T>().data);
  const int64_t size = call.integer("size");
  std::atomic<int64_t> ended{0};
  call.for_each(ceil_div(size, kBand), [&](int64_t i) {
    C* const band = factor + band_start(i);
    for (int64_t j = 0; j <= i; ++j) {
      while (j < i && ended <= j) std::this_thread::yield();
      std::copy_n(matrix + band_start(i) + j * kBand, kBand, band + j * kBand);
      eliminate(band, rows_in(i, size), factor, j, size, j == i ? &shift : nullptr);
    }
    ended = i + 1;
  });
}

// (L L†)⁻¹ v.
template <class C>
void substitute(Call& call) {
  const auto given = call.input<typename C::Value>();
  const C* const factor = reinterpret_cast<const C*>(call.input<typename C::T>().data);
  const auto x = call.output<typename C::Value>();
  const int64_t size = given.shape[0];
  std::copy_n(given.data, size, x.data);
  substitute_forwards(factor, size, x.data), substitute_backwards(factor, size, x.data);
}

}  // namespace vmcshard
