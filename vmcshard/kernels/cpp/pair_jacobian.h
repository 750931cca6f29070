// ∂ log ψ/∂θ of a projected pair product or Pfaffian, by the parameters of f and of the Jastrow
// factor.
#pragma once

#include "paired.h"

namespace vmcshard {

// By entry (a, b) of its matrix a term has the derivative B_ba, and by v_ij it has σ_i σ_j. Two
// tables, of fᵀ and of v, name each entry's parameter: from 1, negative where the entry is minus
// that, 0 for none. Each thread needs its own copy.
template <class Model>
class PairGradients {
  using T = typename Model::T;
  using Z = Complex<T>;
  using Rows = ComplexRows<T>;

 public:
  using Terms = TermsOf<T, typename Model::Summands>;

  PairGradients(Call& call, const Model& model)
      : model_(model),
        of_pairs_(call.input<int32_t>()),
        of_couplings_(call.input<int32_t>()),
        gradients_(call.output<Z>()),
        shares_(call.output<Z>()),
        by_pairs_(model.orbitals.side, model.orbitals.rows),
        by_couplings_(model.space.sites, model.space.sites),
        scaled_(model.projection.count, model.space.sites),
        row_(1, model.orbitals.size) {}

  void write(const Terms& now, int64_t number) {
    const int sites = model_.space.sites, side = model_.orbitals.side, n = model_.orbitals.size;
    const int64_t terms = model_.projection.count, size = gradients_.shape[1];
    Z* const share = &shares_[number * terms];
    now.write_shares(share);
    const T* spins = now.summands.spins.data();
    std::fill_n(by_pairs_[0], side * by_pairs_.width, Vec<T>{});
    Vec<T>* const row = row_[0];
    for (int64_t k = 0; k < terms; ++k) {
      const auto& matrix = now.summands.matrices[k];
      const Z factor = share[k] * T(1 / model_.orbitals.largest);
      const int* __restrict rows = matrix.rows().data();
      for (int b = 0; b < n; ++b) {
        for (int w = 0; w < row_.width; ++w) row[w] = Rows::times(factor, matrix.inverse[b][w]);
        by_pairs_.scatter_add(matrix.columns()[b], row_.entries(0), rows, n);
      }
      for (int i = 0; i < sites; ++i) scaled_.entries(k)[i] = share[k] * spins[k * sites + i];
    }
    multiply(Strided<T>{spins, sites, terms, 1, sites}, scaled_[0], by_couplings_[0],
             scaled_.width);

    Z* const out = &gradients_[number * size];
    std::fill_n(out, size, Z{});
    const auto collect = [&](const Rows& matrix, int rows, int columns, const int32_t* names) {
      for (int i = 0; i < rows; ++i) {
        const Z* entries = matrix.entries(i);
        for (int j = 0; j < columns; ++j, ++names) {
          if (*names == 0) continue;
          Z& sum = out[std::abs(*names) - 1];
          sum = sum + entries[j] * T(*names > 0 ? 1 : -1);
        }
      }
    };
    collect(by_pairs_, side, model_.orbitals.rows, of_pairs_.data);
    collect(by_couplings_, sites, sites, of_couplings_.data);
  }

 private:
  const Model& model_;
  Array<const int32_t> of_pairs_, of_couplings_;
  Array<Z> gradients_, shares_;
  Rows by_pairs_, by_couplings_, scaled_, row_;
};

template <class Model>
void pair_gradients(Call& call, const Model& model) {
  using Terms = typename PairGradients<Model>::Terms;
  const PairGradients<Model> gradients(call, model);
  const auto configurations = call.input<int8_t>();
  const auto make = [&] {
    return std::pair(Terms(model.projection, typename Model::Summands(model)), gradients);
  };
  call.for_each(configurations.shape[0], 2, make, [&](auto& scratch, int64_t number) {
    scratch.first.evaluate(&configurations[number * model.space.sites]);
    scratch.second.write(scratch.first, number);
  });
}

// A rider of `connected_ratios`. With "gradients" it writes these from the ratios' own inverses.
template <class Model>
class GradientRider {
 public:
  GradientRider(Call& call, const Model& model) {
    if (call.integer("gradients")) gradients_.emplace(call, model);
  }

  template <class Sample>
  void operator()(const Sample& own, int64_t sample) {
    if (gradients_) gradients_->write(own.walker.terms(), sample);
  }

 private:
  std::optional<PairGradients<Model>> gradients_;
};

}  // namespace vmcshard
