// A projected RBM. Its terms share one table of g, whose rows each reads under other labels, so
// the table stays in the first cache however many terms there are.
#pragma once

#include <array>

#include "rbm_terms.h"

namespace vmcshard {

template <class Hidden>
class ProjectedRBM : public Hidden {
 public:
  using T = typename Hidden::T;
  using V = Vec<T>;
  using Block = typename Hidden::Block;
  using Terms = Complex<V>;
  static constexpr int kWidth = kLanes<T>;

  // What the terms of one group make of one site and step.
  struct Labels {
    Block gain{}, gain_with_g{};
    const Block* g[kWidth] = {};
  };

  explicit ProjectedRBM(Call& call) : Hidden(call), projection(call, this->space) {
    this->tabulate();
    const Space& space = this->space;
    labels_.resize(projection.groups * this->rows());
    for (int64_t k = 0; k < projection.count; ++k) {
      const int64_t group = k / kWidth;
      for (int slot = 0; slot < space.sites; ++slot) {
        const int site = projection.permutations[k * space.sites + slot];
        for (int step = 1 - space.local_size; step < space.local_size; ++step) {
          if (step == 0) continue;
          const int row =
              this->row({slot, projection.flips[k * space.sites + site] ? -step : step});
          Labels& labels = labels_[group * this->rows() + this->row({site, step})];
          labels.g[k % kWidth] = this->g(row);
          set_lane(labels.gain, k % kWidth, this->log_gains(row).first);
          set_lane(labels.gain_with_g, k % kWidth, this->log_gains(row).second);
        }
      }
    }
    for (int64_t group = 0; group < projection.groups; ++group) {
      for (int site = 0; site < space.sites; ++site) {
        for (int step = 1 - space.local_size; step < space.local_size; ++step) {
          Labels& labels = labels_[group * this->rows() + this->row({site, step})];
          for (Block* gain : {&labels.gain, &labels.gain_with_g}) {
            *gain = exponential_within(*gain, Hidden::kLargestExponent);
          }
        }
      }
    }
  }

  const Labels* labels(int64_t group) const { return &labels_[group * this->rows()]; }

  class Summands : public RBMTerms<Hidden> {
   public:
    explicit Summands(const ProjectedRBM& model)
        : RBMTerms<Hidden>(model, model.projection, Hidden::kLargestAngle),
          model_(model),
          factors_(model.projection.groups) {}

    bool accept(Change change) {
      for (int64_t group = 0; group < model_.projection.groups; ++group) {
        with_g(change.size, [&](auto g_for) INLINE_LAMBDA {
          for (int k = 0; k < model_.projection.terms_in(group); ++k) {
            model_.advance(this->odds_of(group, k), g_for(change, table(group, k)),
                           factors_[group][k]);
          }
        });
      }
      return true;
    }

    Terms ratio(int64_t group, Change change) {
      const int count = model_.projection.terms_in(group);
      Block* factors = factors_[group].data();
      with_g(change.size, [&](auto g_for) INLINE_LAMBDA {
        const auto g_of = [&](int k) INLINE_LAMBDA { return g_for(change, table(group, k)); };
        const int64_t blocks = model_.blocks;
        int k = 0;
        for (; kAbreast <= kWidth && k + kAbreast <= count; k += kAbreast) {
          const auto* odds = this->odds_of(group, k);
          const std::array g{g_of(k), g_of(k + 1), g_of(k + 2), g_of(k + 3)};
          const auto factor = [&](int m, int64_t b) INLINE_LAMBDA {
            return plus_product(odds[m * blocks + b].low, odds[m * blocks + b].high, g[m](b));
          };
          products_abreast(blocks, factor, factors + k);
        }
        for (; k < count; ++k) factors[k] = model_.factors(this->odds_of(group, k), g_of(k));
      });
      std::fill(factors + count, factors + kWidth, filled<Block>(1));
      Block gain = filled<Block>(1);
      for (Shift shift : change) gain = gain * model_.labels(group)[model_.row(shift)].gain;
      return times(gain, reduce_each(factors, kProduct));
    }

   protected:
    // Overflow and underflow stick in both products, and so show in theirs.
    static INLINE Terms times(Block gain, Block product) {
      const Block found = in_range(gain * product, Hidden::kLargestProduct);
      return {re(found), im(found)};
    }

   private:
    INLINE auto table(int64_t group, int k) const {
      return [&model = model_, labels = model_.labels(group), k](Shift shift)
                 INLINE_LAMBDA { return labels[model.row(shift)].g[k]; };
    }

    const ProjectedRBM& model_;
    std::vector<std::array<Block, kWidth>> factors_;
  };
  using Walker = ProjectedWalker<T, Summands>;

  Projection<T> projection;

 private:
  std::vector<Labels> labels_;
};

}  // namespace vmcshard
