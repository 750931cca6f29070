// Whole Metropolis chains, as sampling/metropolis.py runs them.
#pragma once

#include <cmath>
#include <functional>

#include "moves.h"
#include "random.h"

namespace vmcshard {

// After so many accepted moves a walker starts afresh, so that rounding errors cannot pile up.
constexpr int kMovesOnOneCache = 256;

INLINE void raise_to_half_the(double power, double* x, int count) {
  if (power == 2) return;
  for (int n = 0; n < count; ++n) x[n] = power == 1 ? std::sqrt(x[n]) : std::pow(x[n], power / 2);
}

// `size` is the move's in all methods that take it.
template <class Model>
class Chain {
 public:
  Chain(const Model& model, const Move& move)
      : levels(model.space.sites), walker_(model), move_(move) {}

  void start(const int8_t* from) {
    std::copy_n(from, levels.size(), levels.data());
    walker_.start(from), move_.start(from);
    accepted_ = 0, overflowed_ = false;
  }

  INLINE void choose(int size) {
    const auto bits = stream.next();
    proposal_ = move_.propose(levels.data(), bits.high, size);
    uniform_ = (bits.low + 0.5) * 0x1p-32;
  }

  INLINE void propose(int size, typename Model::Walker::Pending& pending) {
    if (proposal_.hastings != 0) pending = walker_.propose(change(size));
  }

  // From |ψ(σ')/ψ(σ)|^power. Within `doubt` of the threshold, check(levels, change) replaces that.
  template <class Check>
  INLINE bool decide(int size, double ratio, double doubt, const Check& check) {
    double odds = proposal_.hastings == 0 ? 0 : ratio * proposal_.hastings;
    if (__builtin_expect(!(std::abs(odds - uniform_) >= doubt * uniform_), false)) {
      overflowed_ |= std::isnan(odds);
      if (!overflowed_) odds = check(levels.data(), change(size)) * proposal_.hastings;
    }
    return uniform_ < odds;
  }

  INLINE void accept(int size) {
    int8_t* const own = levels.data();
    move_.accept(change(size));
    const bool afresh = ++accepted_ % kMovesOnOneCache == 0 || !walker_.accept(change(size));
    for (Shift shift : change(size)) own[shift.site] += shift.step;
    if (afresh) walker_.start(own);
  }

  double accepted() const { return overflowed_ ? kNaN : accepted_; }

  std::vector<int8_t> levels;
  Stream stream;

 private:
  INLINE Change change(int size) const {
    return {proposal_.change.shifts, size ? size : proposal_.change.size};
  }

  typename Model::Walker walker_;
  Move move_;
  Proposal proposal_{};
  double uniform_ = 0;
  int64_t accepted_ = 0;
  bool overflowed_ = false;
};

// The chains of one call.
class Sweeps {
 public:
  Sweeps(Call& call, const Space& space)
      : move_(call, space),
        starts_(call.input<int8_t>()),
        keys_(call.input<uint32_t>()),
        power_(call.input<double>()[0]),
        samples_(call.output<int8_t>()),
        accepted_(call.output<double>()),
        sweep_(call.integer("sweep")),
        discard_(call.integer("discard")) {}

  template <class Model>
  void run(Call& call, const Model& model) const {
    run(call, model, nullptr, 0);
  }

  // The chains of the `exact` model, at the cost of a coarse one: that decides all proposals but
  // the few whose fate its rounding could turn.
  template <class Coarse, class Exact>
  void run_screened(Call& call, const Coarse& coarse, const Exact& exact) const {
    const auto check = [&](const int8_t* levels, Change change) {
      using Walker = typename Exact::Walker;
      Walker walker(exact);
      walker.start(levels);
      const typename Walker::Pending pending[Walker::kInStep] = {walker.propose(change)};
      double ratios[Walker::kInStep];
      Walker::weight_ratios(pending, ratios);
      return std::pow(ratios[0], power_ / 2);
    };
    run(call, coarse, check, 2e-3);
    const double* counts = accepted_.data;
    const auto overflowed = [](double count) { return std::isnan(count); };
    if (std::any_of(counts, counts + starts_.shape[0], overflowed)) run(call, exact);
  }

 private:
  using Check = std::function<double(const int8_t*, Change)>;

  // A thread takes a few chains in step. Where a move is short, the processor would otherwise
  // spend most of its time waiting for each decision.
  template <class Model>
  void run(Call& call, const Model& model, const Check& check, double doubt) const {
    constexpr int kMost = Model::Walker::kInStep;
    const int64_t total = starts_.shape[0], sites = starts_.shape[1], kept = samples_.shape[1];
    const int64_t size = std::clamp<int64_t>(total / call.integer("threads"), 1, kMost);
    const auto make = [&] { return std::vector<Chain<Model>>(size, {model, move_}); };
    call.for_each(ceil_div(total, size), 1, make, [&](auto& storage, int64_t number) {
      Chain<Model>* const chains = storage.data();
      const int64_t first = number * size, count = std::min(size, total - first);
      for (int n = 0; n < count; ++n) chains[n].start(&starts_[(first + n) * sites]);
      for (int64_t index = 0; index < discard_ + kept; ++index) {
        for (int n = 0; n < count; ++n) {
          chains[n].stream.start({keys_[2 * (first + n)], keys_[2 * (first + n) + 1]}, index);
        }
        sweep(chains, count, check, doubt);
        for (int n = 0; n < count && index >= discard_; ++n) {
          int8_t* sample = &samples_[((first + n) * kept + index - discard_) * sites];
          std::copy_n(chains[n].levels.data(), sites, sample);
        }
      }
      for (int n = 0; n < count; ++n) accepted_[first + n] = chains[n].accepted();
    });
  }

  template <class Model>
  void sweep(Chain<Model>* chains, int count, const Check& check, double doubt) const {
    constexpr int kMost = Model::Walker::kInStep;
    const double power = power_;
    with_size(kMost > 1 ? move_.size() : 0, [&](int known) INLINE_LAMBDA {
      const int size = kMost > 1 ? known : move_.size();
      typename Model::Walker::Pending pending[kMost] = {};
      for (int64_t attempt = 0; attempt < sweep_; ++attempt) {
        int moving[kMost], moves = 0;
        for (int n = 0; n < count; ++n) chains[n].choose(size);
        for (int n = 0; n < count; ++n) chains[n].propose(size, pending[n]);
        double ratios[kMost];
        Model::Walker::weight_ratios(pending, ratios);
        raise_to_half_the(power, ratios, count);
        for (int n = 0; n < count; ++n) {
          moving[moves] = n, moves += chains[n].decide(size, ratios[n], doubt, check);
        }
        for (int m = 0; m < moves; ++m) chains[moving[m]].accept(size);
      }
    });
  }

  Move move_;
  Array<const int8_t> starts_;
  Array<const uint32_t> keys_;
  double power_;
  Array<int8_t> samples_;
  Array<double> accepted_;
  int64_t sweep_, discard_;
};

}  // namespace vmcshard
