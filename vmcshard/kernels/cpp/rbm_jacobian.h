// ∂ log ψ/∂θ of an RBM whose weights are shared or whose terms are summed, row by row.
#pragma once

#include "matrix.h"
#include "rbm_terms.h"

namespace vmcshard {

// The derivative by the weights of the plain RBM is Σ_k share_k (σ[p_k], 1) ⊗ (tanh θ_k, 1).
// slots[site, unit] is the parameter that such a weight stands for, or −1. Where the RBM is one
// factor of the terms, their shares come as a last array.
template <class Hidden, bool kComplex>
void summed_gradients(Call& call, const Hidden& units) {
  using T = typename Hidden::T;
  using V = Vec<T>;
  using Block = MaybeComplex<V, kComplex>;
  using Value = MaybeComplex<T, kComplex>;
  constexpr int kWidth = kLanes<T>;
  const Space space = units.space;
  const Projection<T> projection(call, space);
  const auto configurations = call.input<int8_t>();
  const auto slots = call.input<int32_t>();
  const Value* given = call.has_input() ? call.input<Value>().data : nullptr;
  const auto gradients = call.output<Value>(), shares = call.output<Value>();
  const int64_t sites = units.space.sites, blocks = units.blocks, size = gradients.shape[1];

  // Terms that pass through the matrix product together.
  constexpr int64_t kTerms = 32;
  struct Sample {
    TermsOf<T, RBMTerms<Hidden>> terms;
    std::vector<T> spins;
    std::vector<Block> slopes, sums;
  };
  // The lane after the last unit serves the visible bias.
  const int64_t wide = units.count / kWidth + 1;
  V last{};
  last[units.count % kWidth] = 1;
  const auto make = [&] {
    return Sample{{projection, {units, projection, INFINITY}},
                  std::vector<T>(kTerms * (sites + 1), 1),
                  std::vector<Block>(kTerms * wide),
                  std::vector<Block>((sites + 1) * wide)};
  };
  call.for_each(configurations.shape[0], 2, make, [&](Sample& sample, int64_t number) {
    auto& [terms, spins, slopes, sums] = sample;
    terms.evaluate(&configurations[number * sites]);
    Value* const share = &shares[number * projection.count];
    terms.write_shares(share);
    if (given) std::copy_n(given + number * projection.count, projection.count, share);
    for (int64_t first = 0; first < projection.count; first += kTerms) {
      const int64_t count = std::min(kTerms, projection.count - first);
      for (int64_t n = 0, k = first; n < count; ++n, ++k) {
        const Block own = in_every_lane(share[k]);
        const auto* odds = &terms.summands.odds[k * blocks];
        Block* row = &slopes[n * wide];
        row[wide - 1] = Block{};
        for (int64_t b = 0; b < blocks; ++b) row[b] = own * (odds[b].low - odds[b].high);
        row[wide - 1] = select(last > 0, own, row[wide - 1]);
        const int8_t* __restrict levels = &terms.moved[k * sites];
        T* __restrict values = &spins[n * (sites + 1)];
        for (int site = 0; site < sites; ++site) values[site] = space.value(levels[site]);
      }
      multiply(Strided<T>{spins.data(), sites + 1, count, 1, sites + 1}, slopes.data(), sums.data(),
               wide, first > 0);
    }

    Value* row = &gradients[number * size];
    std::fill_n(row, size, Value{});
    const int32_t* slot = slots.data;
    for (int site = 0; site <= sites; ++site) {
      for (int64_t b = 0; b < wide; ++b) {
        Value found[kWidth];
        store(sums[site * wide + b], found);
        for (int j = 0; j < std::min<int64_t>(kWidth, units.count + 1 - b * kWidth); ++j, ++slot) {
          if (*slot >= 0) row[*slot] = row[*slot] + found[j];
        }
      }
    }
  });
}

}  // namespace vmcshard
