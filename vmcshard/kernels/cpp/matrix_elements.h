// An operator's matrix elements, from the tables of operators/tables.py, for a sample on each lane.
#pragma once

#include "neighbours.h"

namespace vmcshard {

// For each change c, Σ_p weights[c, p] Π_f features[rows[c, p, f]].
class Products {
  using V = Vec<double>;

 public:
  explicit Products(Call& call) : rows(call.input<int32_t>()), weights(call.input<double>()) {}

  INLINE V product(int64_t piece, const V* features) const {
    return product(&rows[piece * factors], factors, features);
  }

  // Calls use(sum) for each change in turn. A long sum is made of two that need not wait for each
  // other.
  template <class Use>
  INLINE void for_each(const V* features, Use use) const {
    with_size(factors, [&](int length) INLINE_LAMBDA {
      with_size(pieces, [&](int size) INLINE_LAMBDA {
        const int32_t* own = rows.data;
        const double* weight = weights.data;
        const auto next = [&]() INLINE_LAMBDA {
          return own += length, *weight++ * product(own - length, length, features);
        };
        for (int left = count; left > 0; --left) {
          V even = next(), odd = size % 2 ? V{} : next();
          for (int n = (size - 1) / 2; n > 0; --n) even += next(), odd += next();
          use(even + odd);
        }
      });
    });
  }

  Array<const int32_t> rows;
  Array<const double> weights;
  int count = rows.shape[0], pieces = rows.shape[1], factors = rows.shape[2];

 private:
  static INLINE V product(const int32_t* own, int length, const V* features) {
    V found = features[own[0]];
    for (int k = 1; k < length; ++k) found *= features[own[k]];
    return found;
  }
};

// The matrix elements of one bucket.
class Elements {
  using V = Vec<double>;

 public:
  // Takes the rows, the real and the imaginary parts of the weights, and the floor.
  explicit Elements(Call& call)
      : real(call), imaginary_(call.input<double>()), floor_(call.input<double>()) {}

  INLINE Complex<V> of(int64_t change, const V* features) const {
    Complex<V> sum{};
    for (int64_t piece = change * real.pieces; piece < (change + 1) * real.pieces; ++piece) {
      const V product = real.product(piece, features);
      sum.re += real.weights[piece] * product, sum.im += imaginary_[piece] * product;
    }
    return sum;
  }

  double floor(int64_t change) const { return floor_[change]; }

  Products real;

 private:
  Array<const double> imaginary_, floor_;
};

// A whole operator. It takes all arrays that are left.
struct Tables {
  explicit Tables(Call& call)
      : space(call),
        polynomials(call.input<double>()),
        keeps_total(call.integer("keeps_total")),
        is_real(call.integer("is_real")) {
    for (int n = 0; n < call.integer("diagonal"); ++n) diagonal.emplace_back(call);
    while (call.has_input()) others.emplace_back(call), buckets.emplace_back(call);
    for (const Bucket& bucket : buckets) changes += bucket.count;
  }

  Space space;
  Array<const double> polynomials;
  bool keeps_total, is_real;
  std::vector<Elements> diagonal, others;
  std::vector<Bucket> buckets;
  int changes = 0;
};

// A configuration on each lane, with the polynomials of its levels that the `Elements` multiply.
class Configurations {
  using V = Vec<double>;

 public:
  explicit Configurations(const Tables& tables)
      : levels(tables.space.sites),
        features(int64_t{tables.space.sites} * (tables.space.local_size - 1) + 1, filled<V>(1)),
        tables_(tables) {}

  // Spare lanes repeat the last of these rows.
  INLINE void read(const int8_t* rows, int count) {
    const Space space = tables_.space;
    for (int site = 0; site < space.sites; ++site) {
      V level;
#pragma GCC unroll 8
      for (int n = 0; n < kLanes<double>; ++n) {
        level[n] = rows[int64_t{std::min(n, count - 1)} * space.sites + site];
      }
      levels[site] = level;
      for (int degree = 1; degree < space.local_size; ++degree) {
        const double* values = &tables_.polynomials[degree * space.local_size];
        V feature = filled<V>(values[0]), other{};
        for (int l = 1; l < space.local_size; ++l) {
          other += 1, feature = level == other ? filled<V>(values[l]) : feature;
        }
        features[(degree - 1) * space.sites + site] = feature;
      }
    }
  }

  INLINE void set(int lane, int site, int level) {
    const Space space = tables_.space;
    levels[site][lane] = level;
    for (int degree = 1; degree < space.local_size; ++degree) {
      features[(degree - 1) * space.sites + site][lane] =
          tables_.polynomials[degree * space.local_size + level];
    }
  }

  std::vector<V> levels, features;

 private:
  const Tables& tables_;
};

// The operator's row at each of the `Configurations`.
struct OperatorRows {
  using V = Vec<double>;

  explicit OperatorRows(const Tables& tables) : elements(tables.changes), present(tables.changes) {}

  INLINE void evaluate(const Tables& tables, const Configurations& at) {
    const V* const features = at.features.data();
    const V size = filled<V>(tables.space.local_size);
    diagonal = {};
    for (const Elements& part : tables.diagonal) {
      for (int64_t c = 0; c < part.real.count; ++c) diagonal = diagonal + part.of(c, features);
    }
    for (size_t b = 0, number = 0; b < tables.buckets.size(); ++b) {
      const Bucket bucket = tables.buckets[b];
      const Elements part = tables.others[b];
      for (int c = 0; c < bucket.count; ++c, ++number) {
        V total{};
        for (int k = c * bucket.size; tables.keeps_total && k < (c + 1) * bucket.size; ++k) {
          const V shift = filled<V>(bucket.shifts[k]);
          total += at.levels[bucket.sites[k]] + shift >= size ? shift - size : shift;
        }
        elements[number] = part.of(c, features);
        present[number] = (size_of(elements[number]) > part.floor(c)) & (total == 0);
      }
    }
  }

  // What `Neighbours::start` asks, for the configuration on that lane.
  auto is_present(int lane) const {
    return [lane, masks = present.data()](int number) { return masks[number][lane] & 1; };
  }

  Complex<V> diagonal{};
  std::vector<Complex<V>> elements;
  std::vector<Mask<V>> present;
};

}  // namespace vmcshard
