// A projected pair product, whose matrices are determinants and change by exchanges.
#pragma once

#include "determinant.h"
#include "paired.h"

namespace vmcshard {

template <class T>
class PairSummands : public Paired<T, Determinant<T>>::Factors {
  using Model = Paired<T, Determinant<T>>;
  using Base = typename Model::Factors;
  using Base::fields_, Base::model_, Base::rbm_, Base::room_;
  using V = Vec<T>;
  using Z = Complex<T>;
  using Terms = Complex<V>;
  static constexpr int kWidth = kLanes<T>;

  // i stands in U and j in D, unless a term flips the spins.
  struct Exchange {
    int i, j;
  };

 public:
  using Base::Base, Base::matrices;

  Terms ratio(int64_t group, Change change) {
    if (change.size != 2) return filled<Terms>(kNaN);
    const Exchange sites = exchange_of(change);
    return this->proposed(group, change, [&](int64_t k, Z& logarithm) INLINE_LAMBDA {
      const Exchange own = seen_by(k, sites);
      logarithm = exponent(k, own);
      return matrices[k].propose(own.i, own.j);
    });
  }

  bool accept(Change change) {
    if (!this->can_update()) return false;
    const Exchange sites = exchange_of(change);
    for (int64_t k = 0; k < model_.projection.count; ++k) {
      const auto [i, j] = seen_by(k, sites);
      matrices[k].exchange(i, j, room_);
      const V *of_i = model_.couplings[i], *of_j = model_.couplings[j];
      for (int w = 0; w < fields_.width; ++w) fields_[k][w] += jump() * (of_j[w] - of_i[w]);
    }
    return !rbm_ || rbm_->accept(change);
  }

  void expect(const Changes& changes) {
    exchanges_.clear(), numbers_.clear(), others_.clear();
    int total = 0;
    for (const Batch& batch : changes) {
      for (int n = 0; n < batch.count; ++n, ++total) {
        if (batch.size != 2 || batch[n].shifts[0].step == batch[n].shifts[1].step) {
          others_.push_back({total, batch[n]});
        } else {
          exchanges_.push_back(exchange_of(batch[n])), numbers_.push_back(total);
        }
      }
    }
    this->reserve(changes, exchanges_.size());
  }

  void ratios(int64_t group, Terms* out) {
    for (auto [n, change] : others_) out[n] = Terms{};
    for (int l = 0, k = group * kWidth; l < model_.projection.terms_in(group); ++l, ++k) {
      const Determinant<T>& determinant = matrices[k];
      determinant.prepare(room_);
      this->fill_lane(l, exchanges_.size(), [&](int n, Z& logarithm) INLINE_LAMBDA {
        const Exchange own = seen_by(k, exchanges_[n]);
        logarithm = exponent(k, own);
        return determinant.exchanged(own.i, own.j, room_);
      });
      for (auto [n, change] : others_) set_lane(out[n], l, of_several(k, change));
    }
    this->collect(group, numbers_, out);
  }

 private:
  bool leaves_ups(Shift shift) const {
    return (shift.step > 0) == (model_.orbitals.row_level == 0);
  }

  // What a spin gains as it goes from D to U.
  T jump() const { return 2 * model_.space.value(model_.orbitals.row_level); }

  Exchange exchange_of(Change change) const {
    const bool first = leaves_ups(change.shifts[0]);
    return {change.shifts[!first].site, change.shifts[first].site};
  }

  INLINE Exchange seen_by(int64_t k, Exchange sites) const {
    const int* slots = &model_.slots[k * model_.space.sites];
    const bool flips = model_.projection.flips[k * model_.space.sites];
    return {slots[flips ? sites.j : sites.i], slots[flips ? sites.i : sites.j]};
  }

  // The change of the Jastrow factor's logarithm.
  INLINE Z exponent(int64_t k, Exchange own) const {
    const Z* fields = fields_.entries(k);
    return (fields[own.j] - fields[own.i]) * jump() - model_.couplings.entries(own.i)[own.j] * T(4);
  }

  // The ratio of a change that is no single exchange.
  Number of_several(int64_t k, Change change) const {
    std::vector<int> is, js;
    for (Shift shift : change) (leaves_ups(shift) ? is : js).push_back(shift.site);
    if (is.size() != js.size()) return {};
    Z sum{};
    for (size_t p = 0; p < is.size(); ++p) {
      const Exchange own = seen_by(k, {is[p], js[p]});
      is[p] = own.i, js[p] = own.j, sum = sum + exponent(k, own);
      const Z *of_i = model_.couplings.entries(own.i), *of_j = model_.couplings.entries(own.j);
      for (size_t q = 0; q < p; ++q) {
        sum = sum + (of_i[is[q]] + of_j[js[q]] - of_i[js[q]] - of_j[is[q]]) * T(4);
      }
    }
    const Number factor = lane(exponential_within(in_every_lane(sum), Model::kLargestExponent), 0);
    return factor * matrices[k].exchanged(is.data(), js.data(), is.size(), room_);
  }

  std::vector<Exchange> exchanges_;
  std::vector<int> numbers_;
  std::vector<std::pair<int, Change>> others_;
};

template <class T>
struct PairProduct : Paired<T, Determinant<T>> {
  using Paired<T, Determinant<T>>::Paired;
  using Summands = PairSummands<T>;
  using Walker = ProjectedWalker<T, Summands>;
};

}  // namespace vmcshard
