// The rates of walkers under the guide log g = a·l + ½ l v l, for the levels l.
//
// As walkers/jastrow.py explains, each rate is a short sum of products of one-site factors. These
// follow from exp(a + v l), which a hop multiplies by rows of exp(±v), so it takes no exponential.
#pragma once

#include "intervals.h"

namespace vmcshard {

class JastrowGuide {
  using V = Vec<double>;
  static constexpr int kWidth = kLanes<double>;

 public:
  // Takes v, a, the rows of exp(v), of exp(−v) and one of ones, and then the `RateTables`. The
  // rows are padded to a multiple of 8.
  explicit JastrowGuide(Call& call)
      : v_(call.input<double>()),
        a_(call.input<double>()),
        powers_(call.input<double>()),
        kinds_(call.input<int32_t>()),
        sites_(v_.shape[0]),
        width_(v_.shape[1]) {
    for (int n = 0; n < call.integer("buckets"); ++n) buckets_.emplace_back(call);
  }

  class Rates {
   public:
    Rates(const JastrowGuide& guide, const Tables& tables)
        : guide_(guide),
          tables_(tables),
          odds_(guide.width_),
          factors_(guide.kinds_.shape[0] * guide.sites_ + 1, filled<V>(1)) {}

    void start(const Configurations& at) {
      for (int first = 0; first < guide_.width_; first += 8) {
        V fields[8];
#pragma GCC unroll 8
        for (int k = 0; k < 8; ++k) fields[k] = filled<V>(guide_.a_[first + k]);
        for (int64_t site = 0; site < guide_.sites_; ++site) {
          const double* const couplings = &guide_.v_[site * guide_.width_ + first];
#pragma GCC unroll 8
          for (int k = 0; k < 8; ++k) fields[k] += couplings[k] * at.levels[site];
        }
#pragma GCC unroll 8
        for (int k = 0; k < 8; ++k) odds_[first + k] = exponential(fields[k]);
      }
    }

    // Apart from the walk, its loops have all registers to themselves.
    __attribute__((noinline)) V evaluate(const Configurations& at, const int8_t*, Mask<V>,
                                         V* sums) {
      find_factors(at.levels.data());
      V diagonal{}, total{};
      for (const Elements& part : tables_.diagonal) {
        part.real.for_each(at.features.data(), [&](V sum) INLINE_LAMBDA { diagonal += sum; });
      }
      for (const Products& bucket : guide_.buckets_) {
        bucket.for_each(factors_.data(), [&](V rate) INLINE_LAMBDA { *sums++ = total += rate; });
      }
      return diagonal - total;
    }

    // Each pass takes two unit steps of every lane.
    INLINE void accept(const Change* changes) {
      const double* const ones = &guide_.powers_[2 * guide_.sites_ * guide_.width_];
      int place[kWidth] = {}, taken[kWidth] = {};
      const auto next_row = [&](int n) INLINE_LAMBDA {
        if (place[n] == changes[n].size) return ones;
        const auto [site, step] = changes[n].shifts[place[n]];
        if (++taken[n] == std::abs(step)) ++place[n], taken[n] = 0;
        return &guide_.powers_[(site + (step < 0) * guide_.sites_) * guide_.width_];
      };
      for (bool is_left = true; is_left;) {
        const double *one[kWidth], *other[kWidth];
        is_left = false;
        for (int n = 0; n < kWidth; ++n) {
          one[n] = next_row(n), other[n] = next_row(n), is_left |= place[n] < changes[n].size;
        }
        V* __restrict odds = odds_.data();
        for (int first = 0, end = guide_.width_; first < end; first += kWidth) {
          V block[kWidth];
#pragma GCC unroll 8
          for (int n = 0; n < kWidth; ++n) block[n] = load(one[n] + first) * load(other[n] + first);
          transpose(block);
#pragma GCC unroll 8
          for (int n = 0; n < kWidth; ++n) odds[first + n] *= block[n];
        }
      }
    }

   private:
    INLINE void find_factors(const V* levels) {
      const int sites = guide_.sites_;
      const V* const odds = odds_.data();
      for (int kind = 0; kind < guide_.kinds_.shape[0]; ++kind) {
        V* __restrict factors = &factors_[kind * sites];
        const V level = filled<V>(guide_.kinds_[2 * kind]);
        const int step = guide_.kinds_[2 * kind + 1];
        with_size(std::abs(step), [&](int size) INLINE_LAMBDA {
          for (int site = 0; site < sites; ++site) {
            V power = size ? odds[site] : filled<V>(1);
            for (int k = 1; k < size; ++k) power *= odds[site];
            factors[site] = levels[site] == level ? (step < 0 ? 1 / power : power) : V{};
          }
        });
      }
    }

    const JastrowGuide& guide_;
    const Tables& tables_;
    std::vector<V> odds_;  // exp(a + v l)
    std::vector<V> factors_;
  };

 private:
  Array<const double> v_, a_, powers_;
  Array<const int32_t> kinds_;
  int64_t sites_, width_;
  std::vector<Products> buckets_;
};

inline void walk_with_jastrow(Call& call) {
  const JastrowGuide guide(call);
  const Intervals intervals(call);
  intervals.run(call, [&] { return JastrowGuide::Rates(guide, intervals.tables); });
}

}  // namespace vmcshard
