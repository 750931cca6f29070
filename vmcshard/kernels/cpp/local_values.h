// O_loc(σ) = Σ_σ' ⟨σ|O|σ'⟩ ψ(σ')/ψ(σ), from the tables of operators/tables.py.
#pragma once

#include "neighbours.h"

namespace vmcshard {

// The matrix elements of one bucket, for a sample on each lane.
class Elements {
  using V = Vec<double>;

 public:
  // Takes the rows, the real and the imaginary parts of the weights, and the floor.
  explicit Elements(Call& call)
      : rows_(call.input<int32_t>()),
        real_(call.input<double>()),
        imaginary_(call.input<double>()),
        floor_(call.input<double>()) {}

  INLINE Complex<V> of(int64_t change, const V* features) const {
    const int64_t pieces = rows_.shape[1], factors = rows_.shape[2];
    Complex<V> sum{};
    for (int64_t piece = change * pieces; piece < (change + 1) * pieces; ++piece) {
      const int32_t* rows = &rows_[piece * factors];
      V product = features[rows[0]];
      for (int64_t k = 1; k < factors; ++k) product *= features[rows[k]];
      sum.re += real_[piece] * product, sum.im += imaginary_[piece] * product;
    }
    return sum;
  }

  int64_t count() const { return rows_.shape[0]; }
  double floor(int64_t change) const { return floor_[change]; }

 private:
  Array<const int32_t> rows_;
  Array<const double> real_, imaginary_, floor_;
};

template <class Model>
void local_values(Call& call, const Model& model) {
  using V = Vec<double>;
  constexpr int kWidth = kLanes<double>;
  const Space space = model.space;
  const auto configurations = call.input<int8_t>();
  const auto polynomials = call.input<double>();
  const auto values = call.output<Number>();
  const auto vanishes = call.output<bool>();
  const bool keeps_total = call.integer("keeps_total"), is_real = call.integer("is_real");
  std::vector<Elements> diagonal, others;
  std::vector<Bucket> buckets;
  for (int n = 0; n < call.integer("diagonal"); ++n) diagonal.emplace_back(call);
  while (call.has_input()) others.emplace_back(call), buckets.emplace_back(call);

  struct Scratch {
    std::vector<Neighbours<Model>> together;
    std::vector<V> levels, features;
    std::vector<Complex<V>> elements;
    std::vector<Mask<V>> present;
  };
  const auto make = [&] {
    const int64_t features = int64_t{space.sites} * (space.local_size - 1) + 1;
    Scratch scratch{std::vector<Neighbours<Model>>(Model::kTogether, {model, buckets}),
                    std::vector<V>(space.sites),
                    std::vector<V>(features, filled<V>(1)),
                    {},
                    {}};
    const size_t changes = scratch.together[0].numbers.size();
    scratch.elements.resize(changes), scratch.present.resize(changes);
    return scratch;
  };
  const int64_t samples = configurations.shape[0], tiles = ceil_div(samples, kWidth);
  call.for_each(tiles, call.grain(tiles), make, [&](Scratch& scratch, int64_t tile) {
    auto& [together, levels, features, elements, present] = scratch;
    const int64_t first = tile * kWidth, count = std::min<int64_t>(kWidth, samples - first);
    for (int site = 0; site < space.sites; ++site) {
      V level;
#pragma GCC unroll 8
      for (int n = 0; n < kWidth; ++n) {
        level[n] = configurations[(first + std::min<int64_t>(n, count - 1)) * space.sites + site];
      }
      levels[site] = level;
      for (int degree = 1; degree < space.local_size; ++degree) {
        const double* values = &polynomials[degree * space.local_size];
        V feature = filled<V>(values[0]), other{};
        for (int l = 1; l < space.local_size; ++l) {
          other += 1, feature = level == other ? filled<V>(values[l]) : feature;
        }
        features[(degree - 1) * space.sites + site] = feature;
      }
    }

    Complex<V> sums{};
    for (const Elements& part : diagonal) {
      for (int64_t c = 0; c < part.count(); ++c) sums = sums + part.of(c, features.data());
    }
    for (size_t b = 0, number = 0; b < buckets.size(); ++b) {
      const Bucket bucket = buckets[b];
      const Elements part = others[b];
      for (int c = 0; c < bucket.count; ++c, ++number) {
        V total{};
        for (int k = c * bucket.size; keeps_total && k < (c + 1) * bucket.size; ++k) {
          const V shift = filled<V>(bucket.shifts[k]), size = filled<V>(space.local_size);
          total += levels[bucket.sites[k]] + shift >= size ? shift - size : shift;
        }
        elements[number] = part.of(c, features.data());
        present[number] = (size_of(elements[number]) > part.floor(c)) & (total == 0);
      }
    }

    for (int n = 0; n < count; ++n) {
      if (n % Model::kTogether == 0) {
        const int size = std::min<int>(Model::kTogether, count - n);
        for (int k = 0; k < size; ++k) {
          const auto is_present = [lane = n + k, masks = present.data()](int number) {
            return masks[number][lane] & 1;
          };
          together[k].start(&configurations[(first + n + k) * space.sites], is_present);
        }
        Neighbours<Model>::find_ratios(together.data(), size);
      }
      const Neighbours<Model>& neighbours = together[n % Model::kTogether];
      vanishes[first + n] = neighbours.amplitude.vanishes;
      Number sum = lane(sums, n);
      for (int m = 0; m < neighbours.count; ++m) {
        const Number element = lane(elements[neighbours.numbers[m]], n),
                     ratio = neighbours.ratios[m];
        sum = sum + (is_real ? ratio * element.re : ratio * element);
      }
      values[first + n] = sum;
    }
  });
}

}  // namespace vmcshard
