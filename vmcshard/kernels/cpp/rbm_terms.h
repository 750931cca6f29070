// The terms of a projected RBM at one configuration.
#pragma once

#include "projection.h"
#include "rbm_units.h"

namespace vmcshard {

template <class Hidden>
struct RBMTerms {
  using T = typename Hidden::T;
  using V = Vec<T>;
  using Block = typename Hidden::Block;
  using Terms = Complex<V>;
  static constexpr int kWidth = kLanes<T>;

  RBMTerms(const Hidden& units, const Projection<T>& projection)
      : units(units),
        projection(projection),
        moved(projection.count * units.space.sites),
        odds(projection.count * units.blocks),
        terms(projection.groups),
        both_(2 * units.space.sites),
        patterns_(kWidth * units.patterns.clusters),
        angles_(kWidth * units.blocks),
        amplitudes_(projection.groups) {}

  // Returns the logarithm of the scale of `terms`.
  double evaluate(const int8_t* levels, T largest_angle) {
    const int64_t sites = units.space.sites, blocks = units.blocks;
    projection.move(levels, both_.data(), moved.data());
    for (int64_t group = 0; group < projection.groups; ++group) {
      const int count = projection.terms_in(group);
      Complex<T> visible[kWidth] = {};
      for (int k = 0; k < count; ++k) {
        Pattern* own = &patterns_[k * units.patterns.clusters];
        units.patterns.encode(&moved[(group * kWidth + k) * sites], own);
        const auto found = units.visible_of(own);
        visible[k] = {T(re(found)), T(im(found))};
      }
      units.angles.look_up(patterns_.data(), count, angles_.data());
      units.exponentiate(angles_.data(), odds_of(group, 0), count * blocks);
      Block logarithms[kWidth], factors[kWidth];
      for (int k = 0; k < kWidth; ++k) {
        // A term that fills the group must never be the largest.
        Scaled<Block> cosh{filled<Block>(-1e30)};
        if (k < count) cosh = units.odds_of(&angles_[k * blocks], odds_of(group, k), largest_angle);
        logarithms[k] = cosh.logarithm, factors[k] = cosh.factor;
      }
      const Block logarithm = reduce_each(logarithms, kSum),
                  factor = reduce_each(factors, kProduct);
      amplitudes_[group] = {load(visible) + logarithm, {re(factor), im(factor)}};
    }
    return projection.weigh(levels, amplitudes_.data(), terms.data()) - units.excess();
  }

  typename Hidden::Odds* odds_of(int64_t group, int k) {
    return &odds[(group * kWidth + k) * units.blocks];
  }

  const Hidden& units;
  const Projection<T>& projection;
  std::vector<int8_t> moved;  // shape (terms, sites)
  std::vector<typename Hidden::Odds> odds;
  std::vector<Terms> terms;

 private:
  std::vector<int8_t> both_;
  std::vector<Pattern> patterns_;
  std::vector<Block> angles_;
  std::vector<Scaled<Terms>> amplitudes_;
};

}  // namespace vmcshard
