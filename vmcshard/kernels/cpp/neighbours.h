// The configurations that operators connect to one sample, and ψ's ratios to them.
#pragma once

#include <vector>

#include "walker.h"

namespace vmcshard {

// As in operators/tables.py: change c takes sites[c, k] up by shifts[c, k], modulo the levels.
struct Bucket {
  explicit Bucket(Call& call)
      : sites(call.input<int32_t>()),
        shifts(call.input<int8_t>()),
        count(sites.shape[0]),
        size(sites.shape[1]) {}

  Array<const int32_t> sites;
  Array<const int8_t> shifts;
  int count, size;
};

template <class Model>
class Neighbours {
 public:
  Neighbours(const Model& model, const std::vector<Bucket>& buckets)
      : walker(model), space_(model.space), buckets_(buckets) {
    int64_t changes = 0, shifts = 0;
    for (const Bucket& bucket : buckets)
      changes += bucket.count, shifts += bucket.count * bucket.size;
    shifts_.resize(shifts), numbers.resize(changes), ratios.resize(changes);
  }

  // Of the changes for which present(number) holds. They are numbered through all the buckets.
  template <class Present>
  INLINE void start(const int8_t* levels, Present present) {
    const Space space = space_;
    Shift* __restrict into = shifts_.data();
    int* __restrict chosen = numbers.data();
    changes_.clear();
    int before = 0;
    for (const Bucket bucket : buckets_) {
      int found = 0;
      for (int n = before; n < before + bucket.count; ++n) chosen[found] = n, found += present(n);
      with_size(bucket.size, [&](int size) INLINE_LAMBDA {
        for (int n = 0; n < found; ++n) {
          for (int k = 0, first = (chosen[n] - before) * size; k < size; ++k) {
            const int site = bucket.sites[first + k];
            into[n * size + k] = {site, space.step(levels[site], bucket.shifts[first + k])};
          }
        }
      });
      changes_.push_back({into, bucket.size, found});
      into += found * bucket.size, chosen += found, before += bucket.count;
    }
    count = chosen - numbers.data();
    amplitude = walker.start(levels);
  }

  // For so many samples, each after its `start`.
  static INLINE void find_ratios(Neighbours* samples, int count) {
    for (int64_t part = 0; part < samples->walker.parts(); ++part) {
      for (Neighbours* own = samples; own < samples + count; ++own) {
        own->walker.ratios(part, own->changes_, own->ratios.data());
      }
    }
  }

  typename Model::Walker walker;
  Amplitude amplitude{};
  int count = 0;
  std::vector<int> numbers;
  std::vector<Number> ratios;

 private:
  Space space_;
  const std::vector<Bucket>& buckets_;
  std::vector<Shift> shifts_;
  Changes changes_;
};

// ψ(σ')/ψ(σ) for each sample σ and each change that is present there, and 1 for the others.
//
// Each thread has a copy of `rider`. It takes the walker before it starts, by prepare(walker), and
// then by (neighbours, number of the sample), so that other results can share the walker's work.
template <class Model, class Rider>
void connected_ratios(Call& call, const Model& model, const Rider& rider) {
  const auto configurations = call.input<int8_t>();
  const auto present = call.input<bool>();
  const int parts = 1 + call.output_is_complex();
  double* const ratios = parts == 2 ? &call.output<Number>().data->re : call.output<double>().data;
  const auto log_moduli = call.output<double>();
  const auto vanishes = call.output<bool>();
  std::vector<Bucket> buckets;
  while (call.has_input()) buckets.emplace_back(call);

  const int64_t samples = present.shape[0], changes = present.shape[1];
  const int64_t tiles = ceil_div(samples, Model::kTogether);
  const auto make = [&] {
    Neighbours<Model> one(model, buckets);
    rider.prepare(one.walker);
    return std::pair(std::vector(Model::kTogether, one), rider);
  };
  call.for_each(tiles, call.grain(tiles), make, [&](auto& scratch, int64_t tile) {
    auto& together = scratch.first;
    const int64_t first = tile * Model::kTogether;
    const int count = std::min<int64_t>(Model::kTogether, samples - first);
    for (int k = 0; k < count; ++k) {
      together[k].start(
          &configurations[(first + k) * model.space.sites],
          [own = &present[(first + k) * changes]](int number) { return own[number]; });
    }
    Neighbours<Model>::find_ratios(together.data(), count);
    for (int64_t sample = first; sample < first + count; ++sample) {
      const Neighbours<Model>& own = together[sample - first];
      log_moduli[sample] = own.amplitude.log_modulus, vanishes[sample] = own.amplitude.vanishes;
      double* row = ratios + sample * changes * parts;
      std::fill_n(row, changes * parts, 1.0);
      for (int n = 0; n < own.count; ++n) {
        row[own.numbers[n] * parts] = own.ratios[n].re;
        if (parts == 2) row[own.numbers[n] * parts + 1] = own.ratios[n].im;
      }
      scratch.second(own, sample);
    }
  });
}

// A rider of `connected_ratios` that adds no result.
struct NoRider {
  template <class Walker>
  void prepare(Walker&) const {}
  template <class Sample>
  void operator()(const Sample&, int64_t) {}
};

// A rider for a projected model. With "envelope" it takes a power, and writes log P(σ) and the
// P(σ')/P(σ) of the `Envelope`. It carries the `next` rider along, whose arrays come before.
template <class Next>
class EnvelopeRider {
 public:
  EnvelopeRider(Call& call, Next next) : next_(std::move(next)) {
    if (!call.integer("envelope")) return;
    power_ = call.input<double>()[0];
    logs_ = call.output<double>(), ratios_ = call.output<double>();
  }

  template <class Walker>
  void prepare(Walker& walker) const {
    walker.envelope.power = power_;
  }

  template <class Sample>
  void operator()(const Sample& own, int64_t sample) {
    next_(own, sample);
    if (!power_) return;
    double* const row = &ratios_[sample * ratios_.shape[1]];
    std::fill_n(row, ratios_.shape[1], 1.0);
    for (int n = 0; n < own.count; ++n) row[own.numbers[n]] = own.walker.envelope.ratios[n];
    logs_[sample] = own.walker.envelope.log;
  }

 private:
  Next next_;
  double power_ = 0;
  Array<double> logs_{}, ratios_{};
};

}  // namespace vmcshard
