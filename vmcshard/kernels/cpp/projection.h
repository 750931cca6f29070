// ψ(σ) = Σ_k c_k Π_i m_ki^level_i φ(σ[p_k]), as models/projected.py has it.
//
// What belongs to a whole term stands on one lane, so a group of terms makes one vector.
#pragma once

#include <cmath>
#include <vector>

#include "exponential.h"
#include "walker.h"

namespace vmcshard {

template <class T>
struct Projection {
  using V = Vec<T>;
  using Terms = Complex<V>;
  static constexpr int kWidth = kLanes<T>;

  // Takes the v of a `Jastrow`, the permutations p (terms, sites), whether each flips each spin
  // of σ, the phases m, the coefficients c, and logarithms that are added to those of φ. Terms that
  // only fill the last group repeat the first one, with the coefficient 0.
  Projection(Call& call, const Space& space)
      : space(space), real(call.integer("real")), of_moduli(call.integer("modulus")) {
    jastrow = call.input<double>();
    permutations = call.input<int32_t>();
    flips = call.input<bool>();
    const auto phases = call.input<Number>();
    const auto given = call.input<Number>(), learned = call.input<Number>();
    count = permutations.shape[0], groups = ceil_div(count, kWidth);
    coefficients.resize(groups), offsets.resize(groups);
    phases_.resize(groups * space.sites), sources_.resize(count * space.sites);
    for (int64_t k = 0; k < groups * kWidth; ++k) {
      const int64_t term = k < count ? k : 0, group = k / kWidth;
      set_lane(coefficients[group], k % kWidth, k < count ? given[k] : Number{});
      set_lane(offsets[group], k % kWidth, learned[term]);
      for (int site = 0; site < space.sites; ++site) {
        const int64_t from = term * space.sites + site, to = group * space.sites + site;
        set_lane(phases_[to], k % kWidth, phases[from]), has_phases |= phases[from].re != 1;
        const int source = permutations[from];
        sources_[from] = source + flips[term * space.sites + source] * space.sites;
      }
    }
  }

  int terms_in(int64_t group) const { return std::min<int64_t>(kWidth, count - group * kWidth); }

  // The levels σ[p_k] of every term, shape (terms, sites). `both` is room for two configurations.
  void move(const int8_t* levels, int8_t* __restrict both, int8_t* __restrict moved) const {
    for (int site = 0; site < space.sites; ++site) {
      both[site] = levels[site], both[space.sites + site] = space.local_size - 1 - levels[site];
    }
    const int32_t* __restrict sources = sources_.data();
#pragma GCC unroll 8
    for (int64_t n = 0, end = sources_.size(); n < end; ++n) moved[n] = both[sources[n]];
  }

  // Turns the amplitudes φ into terms over the largest φ, and returns the logarithm of that.
  double weigh(const int8_t* levels, Scaled<Terms>* amplitudes, Terms* terms) const {
    V top = filled<V>(-std::numeric_limits<T>::max());
    const auto larger = [](V a, V b) INLINE_LAMBDA { return a > b ? a : b; };
    for (int64_t group = 0; group < groups; ++group) {
      amplitudes[group].normalise();
      if (of_moduli) {
        amplitudes[group].logarithm.im = V{};
        amplitudes[group].factor = modulus(amplitudes[group].factor);
      }
      amplitudes[group].logarithm = amplitudes[group].logarithm + offsets[group];
      top = larger(amplitudes[group].logarithm.re, top);
    }
    const double largest = reduce(top, larger).re;
    for (int64_t group = 0; group < groups; ++group) {
      Terms phase = coefficients[group];
      for (int site = 0; has_phases && site < space.sites; ++site) {
        phase = turned(phase, group, Shift{site, levels[site]});
      }
      const auto& [logarithm, factor] = amplitudes[group];
      terms[group] = exponential(logarithm + filled<V>(-largest)) * factor * phase;
    }
    return largest;
  }

  // z times what the phases of a group make of that shift.
  INLINE Terms turned(Terms z, int64_t group, Shift shift) const {
    const Terms phase = phases_[group * space.sites + shift.site];
    for (int n = 0; n < std::abs(shift.step); ++n) z = z * (shift.step > 0 ? phase : conj(phase));
    return z;
  }

  // The ratio of a group's terms, from that of their φ.
  INLINE Terms turned(Terms z, int64_t group, Change change) const {
    if (of_moduli) z = modulus(z);
    if (!has_phases) return z;
    for (Shift shift : change) z = turned(z, group, shift);
    return z;
  }

  struct Sum {
    Number value;  // on a node, a small number, so that a chain that starts there can leave
    double size;
    bool is_node;
  };

  Number kept(Number z) const { return {z.re, real ? 0 : z.im}; }

  Sum sum_of(const Terms* terms) const {
    Terms lanes{};
    V sizes{};
    for (int64_t group = 0; group < groups; ++group) {
      lanes = lanes + terms[group], sizes += size_of(terms[group]);
    }
    const Number total = kept(reduce(lanes, kSum));
    const double size = reduce(sizes, kSum).re, noise = size * std::numeric_limits<T>::epsilon();
    const bool is_node = std::sqrt(abs2(total)) <= 4 * noise;
    return {is_node ? Number{1e-6 * noise, 0} : total, size, is_node};
  }

  Space space;
  bool real, of_moduli, has_phases = false;  // of_moduli: |φ| stands for φ
  int64_t count, groups;
  Array<const double> jastrow{};
  Array<const int32_t> permutations{};
  Array<const bool> flips{};
  std::vector<Terms> coefficients, offsets;

 private:
  // It divides first, since the squares could leave the range of floats.
  static INLINE Terms modulus(Terms z) {
    const V size = size_of(z) + std::numeric_limits<T>::min();
    V root = abs2(z * (1 / size));
    for (int k = 0; k < kWidth; ++k) root[k] = std::sqrt(root[k]);
    return {size * root, V{}};
  }

  std::vector<Terms> phases_;  // shape (groups, sites)
  std::vector<int32_t> sources_;
};

// A term may fall below the range of floats, and later grow again. It is held at a floor, above
// its true size, and marked, so that a walker can tell when it begins to matter.
template <class T>
class FaintTerms {
  using V = Vec<T>;

 public:
  explicit FaintTerms(int64_t groups) : marks_(groups) {}

  void forget() { std::fill(marks_.begin(), marks_.end(), Mask<V>{}); }

  void hold(Complex<V>* terms) {
    const V floor = filled<V>(sizeof(T) == 8 ? 1e-300 : 1e-36);
    for (Mask<V>& mark : marks_) {
      const auto faint = size_of(*terms) < floor;
      *terms = select(faint, Complex<V>{floor, V{}}, *terms), ++terms, mark |= faint;
    }
  }

  double size(const Complex<V>* terms) const {
    V sizes{};
    for (Mask<V> mark : marks_) sizes += mark ? size_of(*terms) : V{}, ++terms;
    return reduce(sizes, kSum).re;
  }

 private:
  std::vector<Mask<V>> marks_;
};

}  // namespace vmcshard
