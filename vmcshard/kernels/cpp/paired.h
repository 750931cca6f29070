// What the pair product and the Pfaffian share. Each term of their projection is the value of a
// `Matrix`, times a Jastrow factor and hidden units of its own.
#pragma once

#include "matrix.h"
#include "orbitals.h"
#include "rbm_connected.h"

namespace vmcshard {

template <class Real, class Matrix>
class Paired {
 public:
  using T = Real;
  using V = Vec<T>;
  using Z = Complex<T>;
  using Terms = Complex<V>;
  using Rows = ComplexRows<T>;
  using RBM = ConnectedRBM<Units<T, true>>;
  static constexpr int kWidth = kLanes<T>, kTogether = 1;
  static constexpr double kLargestExponent = sizeof(T) == 8 ? 300 : 40;

  // Takes f, the Jastrow factor's symmetric matrix v, a projection, and perhaps a projected RBM.
  explicit Paired(Call& call)
      : space(call),
        orbitals(call),
        couplings(matrix_from(call)),
        projection(call, space),
        slots(projection.count * space.sites) {
    if (call.integer("hidden")) rbm.emplace(call);
    for (int64_t n = 0; n < projection.count * space.sites; ++n) {
      slots[n - n % space.sites + projection.permutations[n]] = n % space.sites;
    }
  }

  // The part of a model's `Summands` that does not depend on how its matrices change.
  class Factors {
    // An update loses as many digits as its ratio is far from 1.
    static constexpr T kLeastRatio = sizeof(T) == 8 ? 1e-5 : 3e-4;

   public:
    explicit Factors(const Paired& model)
        : matrices(model.projection.count, Matrix(model.orbitals)),
          spins(model.projection.count * model.space.sites),
          model_(model),
          room_(model.orbitals.size),
          fields_(model.projection.count, model.space.sites),
          is_mild_(model.projection.groups),
          found_(0, 0) {
      if (model.rbm) rbm_.emplace(*model.rbm);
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
          const auto value = matrices[k].start(moved + k * sites, room_);
          Z sum{};
          for (int i = 0; i < sites; ++i) sum = sum + fields_.entries(k)[i] * spins[k * sites + i];
          set_lane(own.logarithm, l, value.logarithm + Number{sum.re / 2, sum.im / 2});
          set_lane(own.factor, l, value.factor);
        }
        amplitudes[group] = {amplitudes[group].logarithm + own.logarithm,
                             amplitudes[group].factor * own.factor};
      }
    }

    std::vector<Matrix> matrices;
    std::vector<T> spins;  // shape (terms, sites)

   protected:
    // The ratios of a group's terms. propose(k, exponent) returns numbers that add up to the ratio
    // of term k's matrix, and writes the change of its Jastrow factor's logarithm.
    template <class Propose>
    INLINE Terms proposed(int64_t group, Change change, Propose propose) {
      const int count = model_.projection.terms_in(group);
      V sums[2] = {};
      Z exponents[kWidth] = {};
      const auto of_lane = [&](int l)
                               INLINE_LAMBDA { return propose(group * kWidth + l, exponents[l]); };
      Rows::sum_each(count, of_lane, sums);
      const Terms ratios = load(reinterpret_cast<Z*>(sums));
      const V size = size_of(ratios);
      const V mild = (size > kLeastRatio) & (size < 1 / kLeastRatio) ? filled<V>(1) : V{};
      is_mild_[group] = reduce(mild, kSum).re == count;
      const Terms found = ratios * exponential_within(load(exponents), kLargestExponent);
      return rbm_ ? found * rbm_->ratio(group, change) : found;
    }

    bool can_update() const { return !std::count(is_mild_.begin(), is_mild_.end(), false); }

    // Makes room for `count` ratios of each term, among all these changes.
    void reserve(const Changes& changes, int count) {
      const int padded = ceil_div(count, kWidth) * kWidth;
      if (found_.width * Rows::kEach < padded) found_ = Rows(kWidth + 1, padded);
      if (rbm_) rbm_->expect(changes), hidden_.resize(count_of(changes));
    }

    // Finds `count` ratios for lane l. ratio(n, exponent) is like `propose` above.
    template <class Ratio>
    INLINE void fill_lane(int l, int count, Ratio ratio) {
      Z* const exponents = found_.entries(kWidth);
      const auto numbered = [&](int n) INLINE_LAMBDA { return ratio(n, exponents[n]); };
      Rows::sum_each(count, numbered, found_[l]);
      for (int n = 0; n < count; n += kWidth) {
        Z* const at = found_.entries(l) + n;
        store(load(at) * exponential_within(load(exponents + n), kLargestExponent), at);
      }
    }

    // Writes ratio n of the lanes to out[numbers[n]], and gives all of `out` its hidden units.
    INLINE void collect(int64_t group, const std::vector<int>& numbers, Terms* out) {
      const int terms = model_.projection.terms_in(group), count = numbers.size();
      for (int first = 0; first < count; first += kWidth) {
        Terms square[kWidth];
        for (int l = 0; l < kWidth; ++l) {
          square[l] = l < terms ? load(found_.entries(l) + first) : Terms{};
        }
        transpose(square);
        for (int n = first; n < std::min(first + kWidth, count); ++n) {
          out[numbers[n]] = square[n - first];
        }
      }
      if (!rbm_) return;
      rbm_->ratios(group, hidden_.data());
      for (size_t n = 0; n < hidden_.size(); ++n) out[n] = out[n] * hidden_[n];
    }

    const Paired& model_;
    typename Matrix::Room room_;
    Rows fields_;  // v σ[p_k]
    std::optional<typename RBM::Summands> rbm_;

   private:
    std::vector<char> is_mild_;
    Rows found_;  // each lane's ratios, and a row of exponents
    std::vector<Terms> hidden_;
  };

  Space space;
  Orbitals<T> orbitals;
  Rows couplings;
  Projection<T> projection;
  std::vector<int> slots;  // where each term has each site
  std::optional<RBM> rbm;

 private:
  static Rows matrix_from(Call& call) {
    const auto given = call.input<Z>();
    const int side = given.shape[0];
    Rows rows(side, side);
    for (int i = 0; i < side; ++i) std::copy_n(&given[i * side], side, rows.entries(i));
    return rows;
  }
};

}  // namespace vmcshard
