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
          const int row = this->row({slot, projection.flips[k] ? -step : step});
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
          const V sign = step % 2 ? projection.signs[group * space.sites + site] : filled<V>(1);
          for (Block* gain : {&labels.gain, &labels.gain_with_g}) {
            *gain = exponential_within(*gain, Hidden::kLargestExponent) * sign;
          }
        }
      }
    }
  }

  const Labels* labels(int64_t group) const { return &labels_[group * this->rows()]; }

  class Walker {
   public:
    using Pending = double;
    static constexpr int kInStep = 1;

    explicit Walker(const ProjectedRBM& model)
        : model_(model),
          now_(model, model.projection),
          faint_(model.projection.groups),
          factors_(model.projection.groups),
          proposed_(model.projection.groups) {}

    Amplitude start(const int8_t* levels) {
      const double scale = now_.evaluate(levels, Hidden::kLargestAngle);
      faint_.forget(), faint_.hold(now_.terms.data());
      sum_ = now_.projection.sum_of(now_.terms.data());
      return {sum_.is_node ? -INFINITY : scale + std::log(abs2(sum_.value)) / 2, sum_.is_node};
    }

    Pending propose(Change change) {
      for (size_t group = 0; group < proposed_.size(); ++group) {
        proposed_[group] = changed(group, change);
      }
      proposed_sum_ = now_.projection.sum_of(proposed_.data());
      const double ratio = abs2(proposed_sum_.value) / abs2(sum_.value);
      doubt_ = faint_.size(proposed_.data()) / proposed_sum_.size;
      const bool sound = std::isfinite(ratio) && doubt_ < std::numeric_limits<T>::epsilon();
      return ratio > 0 && sound ? ratio : kNaN;
    }

    static void weight_ratios(const Pending* pending, double* out) { *out = *pending; }

    bool accept(Change change) {
      if (doubt_ > 1e-22) return false;
      const double scale = 1 / proposed_sum_.size;
      for (size_t group = 0; group < proposed_.size(); ++group) {
        now_.terms[group] = proposed_[group] * filled<V>(scale);
        with_g(change.size, [&](auto g_for) INLINE_LAMBDA {
          for (int k = 0; k < now_.projection.terms_in(group); ++k) {
            model_.advance(now_.odds_of(group, k), g_for(change, table(group, k)),
                           factors_[group][k]);
          }
        });
      }
      sum_.value = proposed_sum_.value * scale;
      faint_.hold(now_.terms.data());
      return true;
    }

   protected:
    // The terms of a group after the change.
    Terms changed(int64_t group, Change change) {
      const int count = now_.projection.terms_in(group);
      Block* factors = factors_[group].data();
      with_g(change.size, [&](auto g_for) INLINE_LAMBDA {
        const auto g_of = [&](int k) INLINE_LAMBDA { return g_for(change, table(group, k)); };
        const int64_t blocks = model_.blocks;
        int k = 0;
        for (; kAbreast <= kWidth && k + kAbreast <= count; k += kAbreast) {
          const auto* odds = now_.odds_of(group, k);
          const std::array g{g_of(k), g_of(k + 1), g_of(k + 2), g_of(k + 3)};
          const auto factor = [&](int m, int64_t b) INLINE_LAMBDA {
            return plus_product(odds[m * blocks + b].low, odds[m * blocks + b].high, g[m](b));
          };
          products_abreast(blocks, factor, factors + k);
        }
        for (; k < count; ++k) factors[k] = model_.factors(now_.odds_of(group, k), g_of(k));
      });
      std::fill(factors + count, factors + kWidth, filled<Block>(1));
      Block gain = filled<Block>(1);
      for (Shift shift : change) gain = gain * model_.labels(group)[model_.row(shift)].gain;
      return times(group, gain, reduce_each(factors, kProduct));
    }

    // Overflow and underflow stick in both products, and so show in theirs.
    INLINE Terms times(int64_t group, Block gain, Block product) const {
      return now_.terms[group] * in_range(gain * product, Hidden::kLargestProduct);
    }

    const ProjectedRBM& model_;
    RBMTerms<Hidden> now_;
    typename Projection<T>::Sum sum_{};

   private:
    INLINE auto table(int64_t group, int k) const {
      return [&model = model_, labels = model_.labels(group), k](Shift shift)
                 INLINE_LAMBDA { return labels[model.row(shift)].g[k]; };
    }

    FaintTerms<T> faint_;
    double doubt_ = 0;
    std::vector<std::array<Block, kWidth>> factors_;
    std::vector<Terms> proposed_;
    typename Projection<T>::Sum proposed_sum_{};
  };

  Projection<T> projection;

 private:
  std::vector<Labels> labels_;
};

}  // namespace vmcshard
