// The terms of a projected RBM at one configuration.
#pragma once

#include "projected_walker.h"
#include "rbm_units.h"

namespace vmcshard {

template <class Hidden>
struct RBMTerms {
  using T = typename Hidden::T;
  using V = Vec<T>;
  using Block = typename Hidden::Block;
  using Terms = Complex<V>;
  static constexpr int kWidth = kLanes<T>;

  RBMTerms(const Hidden& units, const Projection<T>& projection, T largest_angle)
      : units(units),
        projection(projection),
        odds(projection.count * units.blocks),
        largest_angle_(largest_angle),
        patterns_(kWidth * units.patterns.clusters),
        angles_(kWidth * units.blocks) {}

  void start(const int8_t* moved, Scaled<Terms>* amplitudes) {
    const int64_t sites = units.space.sites, blocks = units.blocks;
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
        if (k < count)
          cosh = units.odds_of(&angles_[k * blocks], odds_of(group, k), largest_angle_);
        logarithms[k] = cosh.logarithm, factors[k] = cosh.factor;
      }
      const Block logarithm = reduce_each(logarithms, kSum),
                  factor = reduce_each(factors, kProduct);
      amplitudes[group] = {load(visible) + (logarithm + filled<V>(-units.excess())),
                           {re(factor), im(factor)}};
    }
  }

  typename Hidden::Odds* odds_of(int64_t group, int k) {
    return &odds[(group * kWidth + k) * units.blocks];
  }

  const Hidden& units;
  const Projection<T>& projection;
  std::vector<typename Hidden::Odds> odds;

 private:
  T largest_angle_;
  std::vector<Pattern> patterns_;
  std::vector<Block> angles_;
};

}  // namespace vmcshard
