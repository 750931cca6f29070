// ∂ log ψ/∂θ of a projected pair product, by the parameters of f and of the Jastrow factor.
#pragma once

#include "pair_product.h"

namespace vmcshard {

// By f[U_a, D_b] a term has the derivative B_ba, and by v_ij it has σ_i σ_j. Two tables, of fᵀ and
// of v, name each entry's parameter: from 1, negative where the entry is minus that, 0 for none.
template <class T>
void pair_gradients(Call& call, const PairProduct<T>& model) {
  using Z = Complex<T>;
  using Rows = ComplexRows<T>;
  using Summands = typename PairProduct<T>::Summands;
  const auto configurations = call.input<int8_t>();
  const auto of_pairs = call.input<int32_t>(), of_couplings = call.input<int32_t>();
  const auto gradients = call.output<Z>(), shares = call.output<Z>();
  const int sites = model.space.sites, side = model.orbitals.side, n = model.orbitals.size;
  const int64_t terms = model.projection.count, size = gradients.shape[1];

  struct Sample {
    TermsOf<T, Summands> now;
    Rows by_pairs, by_couplings, scaled, row;
  };
  const auto make = [&] {
    return Sample{{model.projection, Summands(model)},
                  {side, sites},
                  {sites, sites},
                  {int(terms), sites},
                  {1, n}};
  };
  call.for_each(configurations.shape[0], 2, make, [&](Sample& sample, int64_t number) {
    auto& [now, by_pairs, by_couplings, scaled, row] = sample;
    now.evaluate(&configurations[number * sites]);
    Z* const share = &shares[number * terms];
    now.write_shares(share);
    const T* spins = now.summands.spins.data();
    std::fill_n(by_pairs[0], side * by_pairs.width, Vec<T>{});
    for (int64_t k = 0; k < terms; ++k) {
      const Determinant<T>& determinant = now.summands.determinants[k];
      const Z factor = share[k] * T(1 / model.orbitals.largest);
      const int* __restrict ups = determinant.ups.data();
      for (int b = 0; b < n; ++b) {
        for (int w = 0; w < row.width; ++w)
          row[0][w] = Rows::times(factor, determinant.inverse[b][w]);
        by_pairs.scatter_add(determinant.downs[b], row.entries(0), ups, n);
      }
      for (int i = 0; i < sites; ++i) scaled.entries(k)[i] = share[k] * spins[k * sites + i];
    }
    multiply(Strided<T>{spins, sites, terms, 1, sites}, scaled[0], by_couplings[0], scaled.width);

    Z* const out = &gradients[number * size];
    std::fill_n(out, size, Z{});
    const auto collect = [&](const Rows& matrix, int rows, const int32_t* names) {
      for (int i = 0; i < rows; ++i) {
        const Z* entries = matrix.entries(i);
        for (int j = 0; j < sites; ++j, ++names) {
          if (*names == 0) continue;
          Z& sum = out[std::abs(*names) - 1];
          sum = sum + entries[j] * T(*names > 0 ? 1 : -1);
        }
      }
    };
    collect(by_pairs, side, of_pairs.data), collect(by_couplings, sites, of_couplings.data);
  });
}

}  // namespace vmcshard
