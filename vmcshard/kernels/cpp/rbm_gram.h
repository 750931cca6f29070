// The Gram matrix of a plain RBM, from the factors σ and t = tanh θ of its Jacobian:
//
//     root_i root_j ((σσᵀ + hidden) ∘ (t t†) + visible · σσᵀ − offset_i − conj(offset_j)),
//
// where `hidden` and `visible` are 1 if the RBM has that bias.
#pragma once

#include "hermitian.h"
#include "patterns.h"

namespace vmcshard {

template <class C>
void rbm_gram(Call& call) {
  using T = typename C::T;
  using Value = typename C::Value;
  using V = Vec<T>;
  const auto slopes = call.input<Value>();
  const auto levels = call.input<int8_t>();
  const auto roots = call.input<T>();
  const auto offsets = call.input<Value>();
  C* const matrix = reinterpret_cast<C*>(call.output<T>().data);
  const T hidden = call.integer("hidden"), visible = call.integer("visible");
  const Space space(call);
  const Patterns patterns(space);
  const int64_t size = levels.shape[0], sites = space.sites, units = slopes.shape[1];
  const int64_t count = ceil_div(size, kBand);

  const Aligned<C> t(count * units), offset(count);
  const Aligned<Column<T, false>> root(count);
  std::vector<Pattern> encoded(count * kBand * patterns.clusters);
  call.for_each(count, [&](int64_t band) {
    const auto fill = [&](auto& into, auto array, int64_t depth) {
      fill_band(&into[band * depth], rows_in(band, size), depth,
                [&](int i, int64_t k) { return array[(band * kBand + i) * depth + k]; });
    };
    fill(t, slopes, units), fill(offset, offsets, 1), fill(root, roots, 1);
    for (int64_t n = band * kBand; n < band * kBand + rows_in(band, size); ++n) {
      patterns.encode(&levels[n * sites], &encoded[n * patterns.clusters]);
    }
  });
  call.for_each(count, [&](int64_t turn) {
    const int64_t i = count - 1 - turn;
    const int rows = rows_in(i, size);
    std::vector<V> spins((sites + 1) * C::kBlocks), overlaps((i + 1) * kBand * C::kBlocks);
    for (int n = 0; n < rows; ++n) {
      for (int site = 0; site < sites; ++site) {
        spins[site * C::kBlocks + n / kLanes<T>][n % kLanes<T>] =
            space.value(levels[(i * kBand + n) * sites + site]);
      }
    }
    PatternTable<V> table(patterns, C::kBlocks);
    table.tabulate(spins.data());
    table.look_up(encoded.data(), (i + 1) * kBand, overlaps.data());
    const V* overlap = overlaps.data();
    for (int64_t j = 0; j <= i; ++j) {
      alignas(64) C products[kBand] = {};
      add_product(1, &t[i * units], &t[j * units], units, products, rows, rows_in(j, size));
      C* const tile = matrix + band_start(i) + j * kBand;
      for (int n = 0; n < kBand; ++n) {
        const auto theirs = in_every_lane(conj(offset[j].at(n)));
        const T weight = root[j].at(n);
#pragma GCC unroll 6
        for (int b = 0; b < C::kBlocks; ++b, ++overlap) {
          const auto kernel = products[n].block(b) * (*overlap + hidden) + *overlap * visible;
          tile[n].set_block(b,
                            (kernel - offset[i].block(b) - theirs) * (root[i].block(b) * weight));
        }
      }
    }
  });
}

}  // namespace vmcshard
