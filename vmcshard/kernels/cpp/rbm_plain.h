// An RBM without a projection. An invariant one is the plain one with the same function.
#pragma once

#include <array>

#include "rbm_units.h"

namespace vmcshard {

template <class Hidden>
struct PlainRBM : Hidden {
  explicit PlainRBM(Call& call) : Hidden(call) { this->tabulate(); }

  static constexpr int kTogether = 1;

  class Walker {
    using Block = typename Hidden::Block;
    static constexpr int kWidth = Hidden::kWidth;

   public:
    using Pending = Block;  // the product of its lanes is the ratio
    static constexpr int kInStep = std::max(8, kWidth);

    explicit Walker(const PlainRBM& model)
        : model_(model),
          patterns_(model.patterns.clusters),
          angles_(model.blocks),
          odds_(model.blocks) {}

    Amplitude start(const int8_t* levels) {
      model_.patterns.encode(levels, patterns_.data());
      model_.angles.look_up(patterns_.data(), 1, angles_.data());
      double logarithm = re(model_.visible_of(patterns_.data())) - model_.excess();
      model_.exponentiate(angles_.data(), odds_.data(), model_.blocks);
      const auto cosh = model_.odds_of(angles_.data(), odds_.data());
      logarithm += reduce(re(cosh.logarithm), kSum).re;
      return {logarithm + std::log(abs2(reduce(cosh.factor, kProduct))) / 2, false};
    }

    INLINE Pending propose(Change change) {
      return with_gains(change, proposed_ = factors(change));
    }

    static INLINE void weight_ratios(const Pending* pending, double* out) {
      typename Hidden::Value ratios[kInStep];
      for (int n = 0; n < kInStep; n += kWidth) store(multiplied(pending + n), ratios + n);
      for (int n = 0; n < kInStep; ++n) {
        out[n] = abs2(narrowed<typename Hidden::Wide>({re(ratios[n]), im(ratios[n])}));
      }
    }

    INLINE bool accept(Change change) {
      with_g(change.size, [&](auto g_for) INLINE_LAMBDA {
        model_.advance(odds_.data(), g_for(change, table()), proposed_);
      });
      return true;
    }

    int64_t parts() const { return 1; }

    void ratios(int64_t, const Changes& changes, Number* out) const {
      for (const Batch& batch : changes) {
        with_size(batch.size, [&](int size) INLINE_LAMBDA {
          const auto change = [&](int n)
                                  INLINE_LAMBDA { return Change{batch.shifts + n * size, size}; };
          for (int first = 0; first < batch.count; first += kWidth) {
            const int count = std::min(kWidth, batch.count - first);
            Block products[kWidth] = {};
            int n = 0;
            for (; kAbreast <= kWidth && n + kAbreast <= count; n += kAbreast) {
              abreast(change(first + n), products + n);
            }
            for (; n < count; ++n)
              products[n] = with_gains(change(first + n), factors(change(first + n)));
            const Block found = multiplied(products);
            for (n = 0; n < count; ++n) *out++ = lane(found, n);
          }
        });
      }
    }

   private:
    INLINE auto table() const {
      return [this](Shift shift) INLINE_LAMBDA { return model_.g(model_.row(shift)); };
    }

    INLINE Block factors(Change change) const {
      return with_g(change.size, [&](auto g_for) INLINE_LAMBDA {
        return model_.factors(odds_.data(), g_for(change, table()));
      });
    }

    INLINE Block with_gains(Change change, Block factors) const {
      for (Shift shift : change) factors = factors * model_.gains(model_.row(shift));
      return factors;
    }

    // `with_gains` of `factors`, for that change and those that follow it.
    INLINE void abreast(Change first, Block* products) const {
      const auto change = [&](int m) INLINE_LAMBDA {
        return Change{first.shifts + m * first.size, first.size};
      };
      with_g(first.size, [&](auto g_for) INLINE_LAMBDA {
        const auto g_of = [&](int m) INLINE_LAMBDA { return g_for(change(m), table()); };
        const std::array g{g_of(0), g_of(1), g_of(2), g_of(3)};
        const auto factor = [&, odds = odds_.data()](int m, int64_t b) INLINE_LAMBDA {
          return plus_product(odds[b].low, odds[b].high, g[m](b));
        };
        products_abreast(model_.blocks, factor, products);
      });
#pragma GCC unroll 4
      for (int m = 0; m < kAbreast; ++m) products[m] = with_gains(change(m), products[m]);
    }

    // The product of the lanes of each vector. Overflow and underflow stick, so it shows them.
    static INLINE Block multiplied(const Block* vectors) {
      constexpr double kMost = sizeof(typename Hidden::T) == 8 ? 1e150 : Hidden::kLargestProduct;
      return in_range(reduce_each(vectors, kProduct), kMost);
    }

    const PlainRBM& model_;
    std::vector<Pattern> patterns_;
    std::vector<Block> angles_;
    std::vector<typename Hidden::Odds> odds_;
    Block proposed_{};
  };
};

}  // namespace vmcshard
