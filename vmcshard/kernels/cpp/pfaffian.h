// A projected Pfaffian, whose matrices change by flips of any number of spins.
#pragma once

#include <numeric>

#include "paired.h"
#include "skew_matrix.h"

namespace vmcshard {

template <class T>
class PfaffianSummands : public Paired<T, SkewMatrix<T>>::Factors {
  using Model = Paired<T, SkewMatrix<T>>;
  using Base = typename Model::Factors;
  using Base::fields_, Base::model_, Base::rbm_, Base::room_;
  using V = Vec<T>;
  using Z = Complex<T>;
  using Terms = Complex<V>;
  using Rows = ComplexRows<T>;
  static constexpr int kWidth = kLanes<T>;

 public:
  using Base::matrices, Base::spins;

  explicit PfaffianSummands(const Model& model)
      : Base(model), seen_(model.space.sites), own_(seen_), row_of_(seen_), need_(seen_) {}

  Terms ratio(int64_t group, Change change) {
    return this->proposed(group, change, [&](int64_t k, Z& logarithm) INLINE_LAMBDA {
      see(k, change), logarithm = exponent(k, change.size);
      const int full = change.size - (change.size <= 2);
      matrices[k].prepare(seen_.data(), change.size, full, room_);
      return flipped(k, change.size, [](int a) { return a; });
    });
  }

  bool accept(Change change) {
    if (!this->can_update()) return false;
    for (int64_t k = 0; k < model_.projection.count; ++k) {
      see(k, change), matrices[k].flip(seen_.data(), change.size, room_);
      for (int a = 0; a < change.size; ++a) {
        const T step = jump(k, seen_[a]);
        const V* couplings = model_.couplings[seen_[a]];
        for (int w = 0; w < fields_.width; ++w) fields_[k][w] += step * couplings[w];
        spins[k * model_.space.sites + seen_[a]] += step;
      }
    }
    return !rbm_ || rbm_->accept(change);
  }

  // Most of the time goes into the rows y, and a flip of two sites needs only one of them. Taking
  // that of the rising level leaves half of the sites without, if the total Sz is fixed.
  void expect(const Changes& changes) {
    enum { kNothing, kOnlyR, kFull };
    changes_.clear(), std::fill(need_.begin(), need_.end(), kNothing);
    for (const Batch& batch : changes) {
      for (int n = 0; n < batch.count; ++n) {
        const Shift* shifts = batch[n].shifts;
        changes_.push_back(batch[n]);
        for (Shift shift : batch[n]) {
          need_[shift.site] = std::max<int>(need_[shift.site], batch.size > 2 ? kFull : kOnlyR);
        }
        if (batch.size == 2 && std::max(need_[shifts[0].site], need_[shifts[1].site]) < kFull) {
          need_[shifts[shifts[1].step > 0].site] = kFull;
        }
      }
    }
    sites_.clear();
    for (int wanted : {kFull, kOnlyR}) {
      full_ = sites_.size();
      for (int site = 0; site < model_.space.sites; ++site) {
        if (need_[site] == wanted) row_of_[site] = sites_.size(), sites_.push_back(site);
      }
    }
    numbers_.resize(changes_.size()), std::iota(numbers_.begin(), numbers_.end(), 0);
    this->reserve(changes, changes_.size());
  }

  void ratios(int64_t group, Terms* out) {
    for (int l = 0, k = group * kWidth; l < model_.projection.terms_in(group); ++l, ++k) {
      const int* slots = &model_.slots[k * model_.space.sites];
      for (size_t p = 0; p < sites_.size(); ++p) own_[p] = slots[sites_[p]];
      matrices[k].prepare(own_.data(), sites_.size(), full_, room_);
      this->fill_lane(l, changes_.size(), [&](int n, Z& logarithm) INLINE_LAMBDA {
        const Change change = changes_[n];
        see(k, change), logarithm = exponent(k, change.size);
        return flipped(k, change.size, [&](int a) { return row_of_[change.shifts[a].site]; });
      });
    }
    this->collect(group, numbers_, out);
  }

 private:
  // Writes the sites of a change, as term k has them, to `seen_`.
  INLINE void see(int64_t k, Change change) {
    const int* slots = &model_.slots[k * model_.space.sites];
    for (int a = 0; a < change.size; ++a) seen_[a] = slots[change.shifts[a].site];
  }

  // What a spin of term k gains as it flips.
  INLINE T jump(int64_t k, int site) const {
    const Space& space = model_.space;
    return space.value(0) + space.value(1) - 2 * spins[k * space.sites + site];
  }

  // The change of the Jastrow factor's logarithm, as so many sites of `seen_` flip.
  INLINE Z exponent(int64_t k, int count) const {
    Z sum{};
    for (int a = 0; a < count; ++a) {
      const Z* couplings = model_.couplings.entries(seen_[a]);
      Z field = fields_.entries(k)[seen_[a]];
      for (int b = 0; b < a; ++b) field = field + couplings[seen_[b]] * jump(k, seen_[b]);
      sum = sum + field * jump(k, seen_[a]);
    }
    return sum;
  }

  // Numbers that add up to the ratio of the Pfaffians. Site a is prepared in row_of(a).
  template <class RowOf>
  INLINE V flipped(int64_t k, int count, RowOf row_of) {
    const SkewMatrix<T>& matrix = matrices[k];
    if (count == 1) return matrix.flipped(seen_[0], row_of(0), room_);
    if (count > 2)
      return Rows::alone(narrowed<Z>(matrix.flipped(seen_.data(), count, row_of, room_)));
    const int a = row_of(1) < row_of(0);
    return matrix.flipped(seen_[a], row_of(a), seen_[!a], row_of(!a), room_);
  }

  std::vector<int> seen_, own_, row_of_, need_;
  std::vector<int> sites_;  // those that any change touches, and first the `full_` that need a y
  int full_ = 0;
  std::vector<Change> changes_;
  std::vector<int> numbers_;
};

template <class T>
struct Pfaffian : Paired<T, SkewMatrix<T>> {
  using Paired<T, SkewMatrix<T>>::Paired;
  using Summands = PfaffianSummands<T>;
  using Walker = ProjectedWalker<T, Summands>;
};

}  // namespace vmcshard
