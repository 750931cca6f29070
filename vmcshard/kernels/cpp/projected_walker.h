// The walker of any projected model. The model's class `Summands` has the φ(σ[p_k]) of all terms:
//
//   void start(const int8_t* moved, Scaled<Terms>* amplitudes)    from the levels σ[p_k]
//   Terms ratio(group, Change)        φ(σ'[p_k]) / φ(σ[p_k]), for the terms of a group
//   bool accept(Change)               moves to σ', or says that it must start there
//   void expect(const Changes&)       and then, for each group,
//   void ratios(group, Terms* out)    the `ratio` of each of these changes
#pragma once

#include "jastrow.h"
#include "projection.h"

namespace vmcshard {

// The terms of a projection at one configuration.
template <class T, class Summands>
struct TermsOf {
  using Terms = Complex<Vec<T>>;

  TermsOf(const Projection<T>& projection, Summands summands)
      : projection(projection),
        summands(std::move(summands)),
        moved(projection.count * projection.space.sites),
        terms(projection.groups),
        both_(2 * projection.space.sites),
        amplitudes_(projection.groups) {}

  // Returns the logarithm of the scale of `terms`.
  double evaluate(const int8_t* levels) {
    projection.move(levels, both_.data(), moved.data());
    summands.start(moved.data(), amplitudes_.data());
    return projection.weigh(levels, amplitudes_.data(), terms.data());
  }

  // Each term over ψ, or 0 on a node.
  template <class Value>
  void write_shares(Value* shares) const {
    const auto sum = projection.sum_of(terms.data());
    const Number inverse = sum.is_node ? Number{} : reciprocal(sum.value);
    for (int64_t k = 0; k < projection.count; ++k) {
      shares[k] = narrowed<Value>(lane(terms[k / kLanes<T>], k % kLanes<T>) * inverse);
    }
  }

  const Projection<T>& projection;
  Summands summands;
  std::vector<int8_t> moved;  // shape (terms, sites)
  std::vector<Terms> terms;

 private:
  std::vector<int8_t> both_;
  std::vector<Scaled<Terms>> amplitudes_;
};

// P(σ) = Σ_k |term k|^p, which chains that follow one term draw from, at σ and at each σ'.
template <class T>
class Envelope {
  using V = Vec<T>;
  using Terms = Complex<V>;

 public:
  void start(const std::vector<Terms>& terms, double scale) {
    V sum{};
    for (const Terms& group : terms) sum += powered(group);
    own_ = reduce(sum, kSum).re, log = power * scale + std::log(own_);
  }

  void add(int64_t group, Terms terms, const std::vector<Terms>& changed) {
    if (group == 0) sums_.assign(changed.size(), V{});
    for (size_t n = 0; n < changed.size(); ++n) sums_[n] += powered(terms * changed[n]);
  }

  // Returns P(σ')/P(σ) for change n, whose terms all gain the factor `outside`.
  double ratio(int n, double outside) const {
    return reduce(sums_[n], kSum).re / own_ * (outside == 1 ? 1 : std::pow(outside, power));
  }

  double power = 0;  // 0 where no envelope is wanted
  double log = 0;
  std::vector<double> ratios;

 private:
  INLINE V powered(Terms z) const {
    const V square = abs2(z);
    if (power == 2) return square;
    return square == 0 ? V{} : exponential(logarithm(square) * T(power / 2));
  }

  double own_ = 1;
  std::vector<V> sums_;
};

template <class T, class Summands>
class ProjectedWalker {
  using V = Vec<T>;
  using Terms = Complex<V>;

 public:
  using Pending = double;
  static constexpr int kInStep = 1;

  template <class Model>
  explicit ProjectedWalker(const Model& model)
      : now_(model.projection, Summands(model)),
        jastrow_(model.projection.jastrow, model.projection.space),
        faint_(model.projection.groups),
        proposed_(model.projection.groups) {}

  Amplitude start(const int8_t* levels) {
    const double scale = now_.evaluate(levels) + (jastrow_ ? jastrow_.start(levels) : 0);
    faint_.forget(), faint_.hold(now_.terms.data());
    sum_ = now_.projection.sum_of(now_.terms.data());
    if (envelope.power) envelope.start(now_.terms, scale);
    return {sum_.is_node ? -INFINITY : scale + std::log(abs2(sum_.value)) / 2, sum_.is_node};
  }

  Pending propose(Change change) {
    for (size_t group = 0; group < proposed_.size(); ++group) {
      const Terms ratio = now_.summands.ratio(group, change);
      proposed_[group] = now_.terms[group] * now_.projection.turned(ratio, group, change);
    }
    proposed_sum_ = now_.projection.sum_of(proposed_.data());
    const double outside = jastrow_ ? std::exp(2 * jastrow_.log_ratio(change)) : 1;
    const double ratio = outside * abs2(proposed_sum_.value) / abs2(sum_.value);
    doubt_ = faint_.size(proposed_.data()) / proposed_sum_.size;
    const bool sound = std::isfinite(ratio) && doubt_ < std::numeric_limits<T>::epsilon();
    return ratio > 0 && sound ? ratio : kNaN;
  }

  static void weight_ratios(const Pending* pending, double* out) { *out = *pending; }

  bool accept(Change change) {
    if (doubt_ > 1e-22 || !now_.summands.accept(change)) return false;
    if (jastrow_) jastrow_.accept(change);
    const double scale = 1 / proposed_sum_.size;
    for (size_t group = 0; group < proposed_.size(); ++group) {
      now_.terms[group] = proposed_[group] * filled<V>(scale);
    }
    sum_.value = proposed_sum_.value * scale;
    faint_.hold(now_.terms.data());
    return true;
  }

  int64_t parts() const { return now_.projection.groups; }

  // The terms cancel by symmetry, which the Hamiltonian keeps, so a node carries no weight.
  void ratios(int64_t group, const Changes& changes, Number* out) {
    const int count = count_of(changes);
    if (envelope.power && group == 0) envelope.ratios.assign(count, 1);
    if (sum_.is_node) return void(std::fill_n(out, count, Number{}));
    if (group == 0) now_.summands.expect(changes), sums_.resize(count), ratios_.resize(count);
    now_.summands.ratios(group, ratios_.data());
    if (Terms* ratio = ratios_.data(); now_.projection.has_phases || now_.projection.of_moduli) {
      for (const Batch& batch : changes) {
        for (int n = 0; n < batch.count; ++n, ++ratio) {
          *ratio = now_.projection.turned(*ratio, group, batch[n]);
        }
      }
    }
    const Terms terms = now_.terms[group];
    for (int n = 0; n < count; ++n) {
      sums_[n] = group ? plus_product(sums_[n], terms, ratios_[n]) : terms * ratios_[n];
    }
    if (envelope.power) envelope.add(group, terms, ratios_);
    if (group + 1 < parts()) return;
    const Number inverse = reciprocal(sum_.value);
    int n = 0;
    for (const Batch& batch : changes) {
      for (int m = 0; m < batch.count; ++m, ++n) {
        const double outside = jastrow_ ? std::exp(jastrow_.log_ratio(batch[m])) : 1;
        out[n] = now_.projection.kept(reduce(sums_[n], kSum)) * inverse * outside;
        if (envelope.power) envelope.ratios[n] = envelope.ratio(n, outside);
      }
    }
  }

  const TermsOf<T, Summands>& terms() const { return now_; }

  Envelope<T> envelope;

 private:
  TermsOf<T, Summands> now_;
  Jastrow jastrow_;
  FaintTerms<T> faint_;
  double doubt_ = 0;
  std::vector<Terms> proposed_, ratios_, sums_;
  typename Projection<T>::Sum sum_{}, proposed_sum_{};
};

// log ψ, with its phase, and without the `Jastrow`.
template <class Model>
void log_amplitudes(Call& call, const Model& model) {
  using Terms = TermsOf<typename Model::T, typename Model::Summands>;
  const auto configurations = call.input<int8_t>();
  const auto logs = call.output<Number>();
  const auto make = [&] { return Terms(model.projection, typename Model::Summands(model)); };
  const int64_t samples = configurations.shape[0];
  call.for_each(samples, call.grain(samples), make, [&](Terms& now, int64_t n) {
    const double scale = now.evaluate(&configurations[n * model.space.sites]);
    const Number sum = model.projection.sum_of(now.terms.data()).value;
    logs[n] = {scale + std::log(abs2(sum)) / 2, std::atan2(sum.im, sum.re)};
  });
}

}  // namespace vmcshard
