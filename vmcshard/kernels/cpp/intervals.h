// One interval of imaginary time for each walker of Green's function Monte Carlo, as
// walkers/interval.py follows it. Each lane has a walker, and a guide has a class `Rates`:
//
//   void start(const Configurations&)
//   V evaluate(const Configurations&, levels, Mask<V> wanted, V* sums)
//        returns the local energies, and writes the running sums of the rates of all changes
//   void accept(const Change*)       takes one change for each lane, which may be empty
#pragma once

#include <array>
#include <cmath>
#include <tuple>

#include "exponential.h"
#include "matrix_elements.h"
#include "random.h"

namespace vmcshard {

// The rates of any model, from all its ratios at every hop.
template <class Model>
class ModelRates {
  using V = Vec<double>;

 public:
  // With `by_moduli` the guide is |ψ|, and all elements count as negative. Else its nodes are
  // fixed.
  ModelRates(const Model& model, const Tables& tables, bool by_moduli)
      : tables_(tables), neighbours_(model, tables.buckets), rows_(tables), by_moduli_(by_moduli) {}

  void start(const Configurations&) {}
  void accept(const Change*) {}

  V evaluate(const Configurations& at, const int8_t* levels, Mask<V> wanted, V* sums) {
    rows_.evaluate(tables_, at);
    V energies = rows_.diagonal.re;
    std::fill_n(sums, tables_.changes, V{});
    for (int n = 0; n < kLanes<double>; ++n) {
      if (!wanted[n]) continue;
      neighbours_.start(levels + int64_t{n} * tables_.space.sites, rows_.is_present(n));
      Neighbours<Model>::find_ratios(&neighbours_, 1);
      for (int m = 0; m < neighbours_.count; ++m) {
        const int number = neighbours_.numbers[m];
        const Number product = lane(rows_.elements[number], n) * neighbours_.ratios[m];
        // A zero of |ψ| would be a wall that the Hamiltonian does not have.
        const double size = abs2(product) > 0 ? std::sqrt(abs2(product)) : kNaN;
        const double term = by_moduli_ ? -size : product.re;
        energies[n] += term, sums[number][n] = std::max(-term, 0.0);
      }
      if (neighbours_.amplitude.vanishes) energies[n] = INFINITY;
    }
    for (int number = 1; number < tables_.changes; ++number) sums[number] += sums[number - 1];
    return energies;
  }

 private:
  const Tables& tables_;
  Neighbours<Model> neighbours_;
  OperatorRows rows_;
  bool by_moduli_;
};

// The walkers of one call.
class Intervals {
  using V = Vec<double>;
  static constexpr int kWidth = kLanes<double>;
  static constexpr double kMostDelay = 64;

 public:
  explicit Intervals(Call& call)
      : starts_(call.input<int8_t>()),
        keys_(call.input<uint32_t>()),
        index_(call.input<uint32_t>()[0]),
        length_(call.input<double>()[0]),
        reference_(call.input<double>()[0]),
        ends_(call.output<int8_t>()),
        log_weights_(call.output<double>()),
        hops_(call.output<int32_t>()),
        tables(call) {
    for (const Bucket& bucket : tables.buckets) {
      for (int c = 0; c < bucket.count; ++c) {
        changes_.push_back(
            {&bucket.sites[c * bucket.size], &bucket.shifts[c * bucket.size], bucket.size});
      }
      longest_ = std::max(longest_, bucket.size);
    }
  }

  // rates() makes the `Rates` of one thread.
  template <class Make>
  void run(Call& call, Make rates) const {
    const int64_t walkers = starts_.shape[0], threads = call.integer("threads");
    // Few walkers leave lanes empty rather than threads.
    const int64_t each = std::clamp<int64_t>(walkers / (4 * threads), 1, kWidth);
    const int64_t tiles = ceil_div(walkers, each);
    const auto make = [&] {
      return std::tuple(rates(), Configurations(tables), std::vector<V>(tables.changes),
                        std::vector<Shift>(kWidth * longest_));
    };
    call.for_each(tiles, call.grain(tiles), make, [&](auto& scratch, int64_t tile) {
      auto& [own, at, sums, shifts] = scratch;
      walk(tile * each, std::min(each, walkers - tile * each), own, at, sums.data(), shifts.data());
    });
  }

 private:
  struct Listed {
    const int32_t* sites;
    const int8_t* shifts;
    int size;
  };

  template <class Rates>
  void walk(int64_t first, int count, Rates& rates, Configurations& at, V* sums,
            Shift* shifts) const {
    const Space space = tables.space;
    int8_t* const levels = &ends_[first * space.sites];
    std::copy_n(&starts_[first * space.sites], int64_t{count} * space.sites, levels);
    at.read(levels, count), rates.start(at);
    Stream streams[kWidth];
    V left{}, log_weights{}, hops{};
    for (int n = 0; n < count; ++n) {
      streams[n].start({keys_[2 * (first + n)], keys_[2 * (first + n) + 1]}, index_);
      left[n] = length_;
    }
    for (Mask<V> walking = left > 0;;) {
      const V energies = rates.evaluate(at, levels, walking, sums),
              total = sums[tables.changes - 1];
      V waiting{}, choosing{};
      for (int n = 0; n < count; ++n) {
        const auto bits = streams[n].next();
        waiting[n] = bits.high, choosing[n] = bits.low;
      }
      const V wanted = total + (energies - reference_), least = total / kMostDelay;
      const V pace = wanted < total ? (wanted > least ? wanted : least) : total;
      const V wait = -logarithm((waiting + 0.5) * 0x1p-32) / pace;
      log_weights -= walking ? (wait < left ? wait : left) * (energies + (total - pace)) : V{};
      walking &= (wait < left) & (size_of(energies) < filled<V>(INFINITY));
      log_weights += walking & (pace < total) ? logarithm(total / pace) : V{};
      left -= wait, hops += walking ? filled<V>(1) : V{};
      if (reduce(walking ? filled<V>(1) : V{}, kSum).re == 0) break;

      const auto numbers = first_to_reach(sums, (choosing + 0.5) * 0x1p-32 * total);
      Change changes[kWidth];
      for (int n = 0; n < kWidth; ++n) {
        const Listed chosen = changes_[numbers[n]];
        changes[n] = {shifts + n * longest_, walking[n] ? chosen.size : 0};
        for (int k = 0; k < changes[n].size; ++k) {
          const int site = chosen.sites[k];
          int8_t& level = levels[int64_t{n} * space.sites + site];
          const int step = space.step(level, chosen.shifts[k]);
          shifts[n * longest_ + k] = {site, step}, at.set(n, site, level += step);
        }
      }
      rates.accept(changes);
    }
    for (int n = 0; n < count; ++n) {
      log_weights_[first + n] = log_weights[n], hops_[first + n] = hops[n];
    }
  }

  // A binary search on each lane. They go in step, so that none waits for its own loads.
  INLINE std::array<int, kWidth> first_to_reach(const V* sums, V targets) const {
    std::array<int, kWidth> found{};
    for (int range = tables.changes; range > 1; range -= range / 2) {
#pragma GCC unroll 8
      for (int n = 0; n < kWidth; ++n) {
        found[n] += range / 2 & -(sums[found[n] + range / 2 - 1][n] < targets[n]);
      }
    }
    return found;
  }

  Array<const int8_t> starts_;
  Array<const uint32_t> keys_;
  uint32_t index_;
  double length_, reference_;
  Array<int8_t> ends_;
  Array<double> log_weights_;
  Array<int32_t> hops_;
  std::vector<Listed> changes_;
  int longest_ = 0;

 public:
  const Tables tables;  // last, since it takes all arrays that are left
};

template <class Model>
void walk_with_model(Call& call, const Model& model) {
  const Intervals intervals(call);
  const bool by_moduli = call.integer("by_moduli");
  intervals.run(call, [&] { return ModelRates<Model>(model, intervals.tables, by_moduli); });
}

}  // namespace vmcshard
