// The work of optimizers/scaling.py on a block-diagonal metric. A thread takes a whole block, which
// stays in its cache. The last blocks may reach beyond the parameters, and have zeros there.
#pragma once

#include <vector>

#include "cholesky.h"

namespace vmcshard {

// The blocks on the diagonal of A† A, shape (blocks, side, side).
template <class C>
void metric_blocks(Call& call) {
  using Value = typename C::Value;
  const auto a = call.input<Value>();
  const auto blocks = call.output<Value>();
  const int64_t depth = a.shape[0], size = a.shape[1], side = blocks.shape[1];
  const int64_t count = ceil_div(side, kBand);
  const auto make = [&] { return Aligned<C>(count * depth + kBand); };
  call.for_each(blocks.shape[0], 1, make, [&](const Aligned<C>& slab, int64_t block) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t band = 0, first = block * side; band < count; ++band, first += kBand) {
        C& column = slab[band * depth + k];
        const int rows = std::min<int64_t>(rows_in(band, side), size - first);
        if (rows < kBand) column = {};
        for (int i = 0; i < rows; ++i) column.set(i, conj(a[k * size + first + i]));
      }
    }
    C* const tile = &slab[count * depth];
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        const int rows = rows_in(i, side), columns = rows_in(j, side);
        std::fill_n(tile, kBand, C{});
        add_product(1, &slab[i * depth], &slab[j * depth], depth, tile, rows, columns);
        Value* const lower = &blocks[(block * side + i * kBand) * side + j * kBand];
        Value* const upper = &blocks[(block * side + j * kBand) * side + i * kBand];
        for (int n = 0; n < columns; ++n) {
          for (int m = 0; m < rows; ++m) {
            upper[n * side + m] = conj(tile[n].at(m)), lower[m * side + n] = tile[n].at(m);
          }
        }
      }
    }
  });
}

// The Cholesky factor of each block, after the diagonal has gained a row of `ridge`.
template <class C>
void factorise_blocks(Call& call) {
  using T = typename C::T;
  const auto blocks = call.input<typename C::Value>();
  const auto ridge = call.input<T>();
  C* const factors = reinterpret_cast<C*>(call.output<T>().data);
  const int64_t side = blocks.shape[1], count = ceil_div(side, kBand);
  call.for_each(blocks.shape[0], [&](int64_t block) {
    C* const factor = factors + block * band_start(count);
    for (int64_t i = 0; i < count; ++i) {
      C* const band = factor + band_start(i);
      const int rows = rows_in(i, side);
      std::fill_n(band, (i + 1) * kBand, C{});
      for (int64_t k = 0; k < i * kBand + rows; ++k) {
        const auto* row = &blocks[(block * side + k) * side + i * kBand];
        for (int n = 0; n < rows; ++n) band[k].set(n, conj(row[n]));
        if (k >= i * kBand) band[k].parts[0][k - i * kBand] += ridge[block * side + k];
      }
      const T none = 0;
      for (int64_t j = 0; j <= i; ++j)
        eliminate(band, rows, factor, j, side, j == i ? &none : nullptr);
    }
  });
}

// A L⁻† for the rows of A.
template <class C>
void whiten_rows(Call& call) {
  using Value = typename C::Value;
  const auto a = call.input<Value>();
  const auto factors = call.input<typename C::T>();
  const auto out = call.output<Value>();
  const int64_t samples = a.shape[0], size = a.shape[1], side = call.integer("side");
  const int64_t count = ceil_div(side, kBand);
  const auto make = [&] { return Aligned<C>(count * kBand); };
  call.for_each(factors.shape[0], 1, make, [&](const Aligned<C>& band, int64_t block) {
    const C* const factor = reinterpret_cast<const C*>(factors.data) + block * band_start(count);
    const int64_t width = std::min(side, size - block * side);
    for (int64_t number = 0; number < ceil_div(samples, kBand); ++number) {
      const int64_t corner = number * kBand * size + block * side;
      const int rows = rows_in(number, samples);
      fill_band(&band[0], rows, width, [&](int i, int64_t k) { return a[corner + i * size + k]; });
      std::fill_n(&band[width], count * kBand - width, C{});
      for (int64_t j = 0; j < count; ++j) eliminate(&band[0], rows, factor, j, side);
      for (int64_t first = 0; first < width; first += 16) {
        for (int i = 0; i < rows; ++i) {
          for (int64_t k = first; k < std::min(first + 16, width); ++k) {
            out[corner + i * size + k] = band[k].at(i);
          }
        }
      }
    }
  });
}

// L⁻¹ v for a row v of each block, or with the attribute `adjoint` L⁻† v.
template <class C>
void whiten_vector(Call& call) {
  const auto given = call.input<typename C::Value>();
  const C* const factors = reinterpret_cast<const C*>(call.input<typename C::T>().data);
  const auto out = call.output<typename C::Value>();
  const int64_t side = given.shape[1];
  const auto substitute =
      call.integer("adjoint") ? substitute_backwards<C> : substitute_forwards<C>;
  call.for_each(given.shape[0], [&](int64_t block) {
    std::copy_n(&given[block * side], side, &out[block * side]);
    substitute(factors + block * band_start(ceil_div(side, kBand)), side, &out[block * side]);
  });
}

}  // namespace vmcshard
