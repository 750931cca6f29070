// A projected pair product. Each term has its own determinant, Jastrow factor and hidden units.
#pragma once

#include "determinant.h"
#include "rbm_connected.h"

namespace vmcshard {

template <class Real>
class PairProduct {
 public:
  using T = Real;
  using V = Vec<T>;
  using Z = Complex<T>;
  using Terms = Complex<V>;
  using Rows = ComplexRows<T>;
  using RBM = ConnectedRBM<Units<T, true>>;
  static constexpr int kWidth = kLanes<T>, kTogether = 1;

  // Takes f, the Jastrow factor's symmetric matrix v, a projection, and perhaps a projected RBM.
  explicit PairProduct(Call& call)
      : space(call),
        orbitals(call),
        couplings(matrix_from(call)),
        projection(call, space),
        slots_(projection.count * space.sites) {
    if (call.integer("hidden")) rbm_.emplace(call);
    for (int64_t n = 0; n < projection.count * space.sites; ++n) {
      slots_[n - n % space.sites + projection.permutations[n]] = n % space.sites;
    }
  }

  class Summands {
    // An update loses as many digits as its ratio is far from 1.
    static constexpr T kLeastRatio = sizeof(T) == 8 ? 1e-5 : 3e-4;
    static constexpr double kLargestExponent = sizeof(T) == 8 ? 300 : 40;

    // i stands in U and j in D, unless a term flips the spins.
    struct Exchange {
      int i, j;
    };

   public:
    explicit Summands(const PairProduct& model)
        : determinants(model.projection.count, Determinant<T>(model.orbitals)),
          spins(model.projection.count * model.space.sites),
          model_(model),
          room_(model.orbitals.size),
          fields_(model.projection.count, model.space.sites),
          is_mild_(model.projection.groups),
          found_(0, 0) {
      if (model.rbm_) rbm_.emplace(*model.rbm_);
    }

    void start(const int8_t* moved, Scaled<Terms>* amplitudes) {
      const Projection<T>& projection = model_.projection;
      const Space space = model_.space;
      const int sites = space.sites;
      for (size_t n = 0; n < spins.size(); ++n) spins[n] = space.value(moved[n]);
      multiply(Strided<T>{spins.data(), projection.count, sites, sites, 1}, model_.couplings[0],
               fields_[0], fields_.width);
      std::fill_n(amplitudes, projection.groups, Scaled<Terms>{});
      if (rbm_) rbm_->start(moved, amplitudes);
      for (int64_t group = 0; group < projection.groups; ++group) {
        // A term that fills the group must never be the largest.
        Scaled<Terms> own{filled<Terms>(-1e30)};
        for (int l = 0, k = group * kWidth; l < projection.terms_in(group); ++l, ++k) {
          const auto value = determinants[k].start(moved + k * sites, room_);
          Z sum{};
          for (int i = 0; i < sites; ++i) sum = sum + fields_.entries(k)[i] * spins[k * sites + i];
          set_lane(own.logarithm, l, value.logarithm + Number{sum.re / 2, sum.im / 2});
          set_lane(own.factor, l, value.factor);
        }
        amplitudes[group] = {amplitudes[group].logarithm + own.logarithm,
                             amplitudes[group].factor * own.factor};
      }
    }

    Terms ratio(int64_t group, Change change) {
      if (change.size != 2) return filled<Terms>(kNaN);
      const Exchange sites = exchange_of(change);
      const int count = model_.projection.terms_in(group);
      V sums[2] = {};
      Z exponents[kWidth] = {};
      const auto propose = [&](int l) INLINE_LAMBDA {
        const int64_t k = group * kWidth + l;
        const Exchange own = seen_by(k, sites);
        exponents[l] = exponent(k, own);
        return determinants[k].propose(own.i, own.j);
      };
      Rows::sum_each(count, propose, sums);
      const Terms ratios = load(reinterpret_cast<Z*>(sums));
      const V size = size_of(ratios);
      const V mild = (size > kLeastRatio) & (size < 1 / kLeastRatio) ? filled<V>(1) : V{};
      is_mild_[group] = reduce(mild, kSum).re == count;
      const Terms found = ratios * exponential_within(load(exponents), kLargestExponent);
      return rbm_ ? found * rbm_->ratio(group, change) : found;
    }

    bool accept(Change change) {
      if (std::count(is_mild_.begin(), is_mild_.end(), false)) return false;
      const Exchange sites = exchange_of(change);
      for (int64_t k = 0; k < model_.projection.count; ++k) {
        const auto [i, j] = seen_by(k, sites);
        determinants[k].exchange(i, j, room_);
        const V *of_i = model_.couplings[i], *of_j = model_.couplings[j];
        for (int w = 0; w < fields_.width; ++w) fields_[k][w] += jump() * (of_j[w] - of_i[w]);
      }
      return !rbm_ || rbm_->accept(change);
    }

    void expect(const Changes& changes) {
      exchanges_.clear(), numbers_.clear(), others_.clear(), total_ = 0;
      for (const Batch& batch : changes) {
        for (int n = 0; n < batch.count; ++n, ++total_) {
          if (batch.size != 2 || batch[n].shifts[0].step == batch[n].shifts[1].step) {
            others_.push_back({total_, batch[n]});
          } else {
            exchanges_.push_back(exchange_of(batch[n])), numbers_.push_back(total_);
          }
        }
      }
      const int padded = ceil_div(exchanges_.size(), kWidth) * kWidth;
      if (found_.width * Rows::kEach < padded) found_ = Rows(kWidth + 1, padded);
      if (rbm_) rbm_->expect(changes), hidden_.resize(total_);
    }

    void ratios(int64_t group, Terms* out) {
      const int terms = model_.projection.terms_in(group), count = exchanges_.size();
      for (auto [n, change] : others_) out[n] = Terms{};
      Z* const exponents = found_.entries(kWidth);
      for (int l = 0, k = group * kWidth; l < terms; ++l, ++k) {
        const Determinant<T>& determinant = determinants[k];
        determinant.prepare(room_);
        const auto exchanged = [&](int n) INLINE_LAMBDA {
          const Exchange own = seen_by(k, exchanges_[n]);
          exponents[n] = exponent(k, own);
          return determinant.exchanged(own.i, own.j, room_);
        };
        Rows::sum_each(count, exchanged, found_[l]);
        for (int n = 0; n < count; n += kWidth) {
          Z* const at = found_.entries(l) + n;
          store(load(at) * exponential_within(load(exponents + n), kLargestExponent), at);
        }
        for (auto [n, change] : others_) set_lane(out[n], l, of_several(k, change));
      }
      for (int first = 0; first < count; first += kWidth) {
        Terms square[kWidth];
        for (int l = 0; l < kWidth; ++l) {
          square[l] = l < terms ? load(found_.entries(l) + first) : Terms{};
        }
        transpose(square);
        for (int n = first; n < std::min(first + kWidth, count); ++n) {
          out[numbers_[n]] = square[n - first];
        }
      }
      if (!rbm_) return;
      rbm_->ratios(group, hidden_.data());
      for (int n = 0; n < total_; ++n) out[n] = out[n] * hidden_[n];
    }

    std::vector<Determinant<T>> determinants;
    std::vector<T> spins;  // at the start, shape (terms, sites)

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
      const int* slots = &model_.slots_[k * model_.space.sites];
      const bool flips = model_.projection.flips[k * model_.space.sites];
      return {slots[flips ? sites.j : sites.i], slots[flips ? sites.i : sites.j]};
    }

    // The change of the Jastrow factor's logarithm.
    INLINE Z exponent(int64_t k, Exchange own) const {
      const Z* fields = fields_.entries(k);
      return (fields[own.j] - fields[own.i]) * jump() -
             model_.couplings.entries(own.i)[own.j] * T(4);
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
      const Number factor = lane(exponential_within(in_every_lane(sum), kLargestExponent), 0);
      return factor * determinants[k].exchanged(is.data(), js.data(), is.size(), room_);
    }

    const PairProduct& model_;
    Workspace<T> room_;
    Rows fields_;  // v σ[p_k]
    std::optional<typename RBM::Summands> rbm_;
    std::vector<char> is_mild_;
    std::vector<Exchange> exchanges_;
    std::vector<int> numbers_;
    std::vector<std::pair<int, Change>> others_;
    int total_ = 0;
    Rows found_;  // each term's ratios, and a row of exponents
    std::vector<Terms> hidden_;
  };
  using Walker = ProjectedWalker<T, Summands>;

  Space space;
  Orbitals<T> orbitals;
  Rows couplings;
  Projection<T> projection;

 private:
  static Rows matrix_from(Call& call) {
    const auto given = call.input<Z>();
    const int side = given.shape[0];
    Rows rows(side, side);
    for (int i = 0; i < side; ++i) std::copy_n(&given[i * side], side, rows.entries(i));
    return rows;
  }

  std::vector<int> slots_;  // where each term has each site
  std::optional<RBM> rbm_;
};

}  // namespace vmcshard
