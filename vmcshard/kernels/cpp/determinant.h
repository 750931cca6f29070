// (−1)^ΣU det f[U, D] of one configuration, with B = f[U, D]⁻¹ and its updates. The formulas are
// in models/pair/updates.py.
#pragma once

#include <cmath>
#include <numeric>

#include "exponential.h"
#include "matrix.h"
#include "orbitals.h"

namespace vmcshard {

// Room that all determinants of one thread share.
template <class T>
struct Workspace {
  explicit Workspace(int size)
      : rows(4, size),
        columns(size, size),
        y(2 * size, size),
        labels(rows.width),
        order(size),
        place(size),
        lists(2 * (size + 1)) {}

  ComplexRows<T> rows, columns, y;
  std::vector<Mask<Vec<T>>> labels;
  std::vector<int> order, place, lists;
};

template <class T>
class Determinant {
  using V = Vec<T>;
  using Z = Complex<T>;
  using Rows = ComplexRows<T>;

 public:
  using Room = Workspace<T>;

  explicit Determinant(const Orbitals<T>& f)
      : ups(f.size),
        downs(f.size),
        inverse(f.size, f.size),
        f_(f),
        place_(f.side),
        pending_(2, f.size) {}

  // Gauss-Jordan elimination, with the largest pivot of each row. Nothing is swapped: the lists
  // U and D are reordered to suit the result.
  Scaled<Number> start(const int8_t* levels, Workspace<T>& room) {
    const int n = f_.size, width = inverse.width;
    int *const own_ups = room.lists.data(), *const own_downs = own_ups + n + 1, odd = 0;
    for (int site = 0, a = 0; site < f_.side; ++site) {
      const bool is_up = site < f_.sites && levels[site] == f_.row_level;
      own_ups[std::min(a, n)] = own_downs[std::min(site - a, n)] = site;
      a += is_up, odd ^= is_up & site;
    }
    for (int a = 0; a < n; ++a) inverse.gather(a, f_.row(own_ups[a]), own_downs, n);
    Mask<V>* const labels = room.labels.data();
    inverse.label_columns(n, labels);
    int *const order = room.order.data(), *const place = room.place.data();
    std::iota(order, order + n, 0), std::iota(place, place + n, 0);

    Scaled<Number> value{{n * std::log(f_.largest), 0}, {1, 0}};
    V *const kept = room.rows[0], *const added = room.rows[1];
    for (int k = 0; k < n; ++k) {
      const int c = inverse.largest_in(inverse[k], labels);
      Z pivot = inverse.entries(k)[c];
      if (size_of(pivot) < kLeastPivot<T>) pivot = {kLeastPivot<T>, 0};
      const Z share = reciprocal(pivot);
      for (int w = 0; w < width; ++w) {
        const auto is_pivot = labels[w] == c;
        kept[w] = is_pivot ? Rows::repeated(share) : Rows::times(share, inverse[k][w]);
        added[w] = (is_pivot ? Rows::repeated({-1, 0}) : V{}) - kept[w];
        labels[w] |= is_pivot;
      }
      const Z* column = inverse.entries(0) + c;
      const auto entry = [=](int, int p) INLINE_LAMBDA { return column[p * width * Rows::kEach]; };
      inverse.template add_outer<1>(n, k + 1, c, entry, &added);
      for (int w = 0; w < width; ++w) inverse[k][w] = kept[w];

      downs[k] = own_downs[c], place_[downs[k]] = k;
      ups[c] = own_ups[k], place_[ups[c]] = c;
      odd ^= order[k] != c, order[place[c]] = order[k], place[order[k]] = place[c];
      value.factor = value.factor * Number{pivot.re, pivot.im};
      if (k % 32 == 31 || k == n - 1) {
        const double size = size_of(value.factor);
        value = {value.logarithm + std::log(size), value.factor * (1 / size)};
      }
    }
    return {value.logarithm, odd ? -value.factor : value.factor};
  }

  // Numbers that add up to the ratio after i in U and j in D have changed places.
  INLINE V propose(int i, int j) {
    pending_.gather(1, f_.column(i), ups.data(), f_.size);
    const auto entry = [row = f_.row(j), in = downs.data()](int b)
                           INLINE_LAMBDA { return row[in[b]]; };
    inverse.combine(f_.size, entry, pending_[0]);
    return ratio(i, j, pending_[0], pending_[1]);
  }

  // Makes the exchange that was last proposed.
  void exchange(int i, int j, Workspace<T>& room) {
    const int n = f_.size, width = inverse.width, a = place_[i], b = place_[j];
    V *const x = room.rows[0], *const column = room.rows[1], *const row = room.rows[2];
    V *const y = pending_[0], *const u = pending_[1];
    for (int p = 0; p < n; ++p) room.rows.entries(1)[p] = inverse.entries(p)[a];
    Rows::sum_each(n, [&](int p) INLINE_LAMBDA { return Rows::dot(inverse[p], u, width); }, x);
    const Z s = f_.row(j)[i] - Rows::sum(Rows::dot(y, u, width)), corner = inverse.entries(b)[a];
    const Z x_b = room.rows.entries(0)[b], y_a = pending_.entries(0)[a];
    const Z share = reciprocal(s * corner + x_b * y_a);
    room.rows.entries(0)[b].re -= 1, pending_.entries(0)[a].re -= 1;
    for (int w = 0; w < width; ++w) {
      const V of_y = Rows::times(corner * share, x[w]) - Rows::times(x_b * share, column[w]);
      column[w] = -Rows::times(s * share, column[w]) - Rows::times(y_a * share, x[w]);
      x[w] = of_y, row[w] = inverse[b][w];
    }
    const Z* factors[] = {room.rows.entries(0), room.rows.entries(1)};
    const V* others[] = {y, row};
    const auto factor = [&](int r, int p) INLINE_LAMBDA { return factors[r][p]; };
    inverse.template add_outer<2>(n, 0, 0, factor, others);
    ups[a] = j, downs[b] = i, place_[j] = a, place_[i] = b;
  }

  // Finds every y and every f[U, i], for the two methods that follow.
  void prepare(Workspace<T>& room) const {
    const int n = f_.size, width = inverse.width;
    for (int b = 0; b < n; ++b) room.columns.gather(b, f_.column(downs[b]), downs.data(), n);
    const Strided<T> parts{&room.columns.entries(0)->re, 2 * n, n, 1, width * kLanes<T>};
    multiply(parts, inverse[0], room.y[0], width);
    for (int b = 0; b < n; ++b) {
      for (int w = 0; w < width; ++w) {
        room.y[b][w] = room.y[2 * b][w] + Rows::times_i(room.y[2 * b + 1][w]);
      }
    }
    for (int a = 0; a < n; ++a) room.columns.gather(a, f_.column(ups[a]), ups.data(), n);
  }

  INLINE V exchanged(int i, int j, const Workspace<T>& room) const {
    return ratio(i, j, room.y[place_[j]], room.columns[place_[i]]);
  }

  // The ratio after several exchanges.
  Number exchanged(const int* is, const int* js, int count, const Workspace<T>& room) const {
    const int side = 2 * count, width = inverse.width;
    std::vector<Number> matrix(side * side);
    const auto set = [&](int p, int q, Z z) { matrix[p * side + q] = {z.re, z.im}; };
    for (int p = 0; p < count; ++p) {
      for (int q = 0; q < count; ++q) {
        const int a = place_[is[q]], b = place_[js[p]];
        const V* u = room.columns[a];
        set(p, q, room.y.entries(b)[a]), set(count + p, q, -inverse.entries(b)[a]);
        set(p, count + q, f_.row(js[p])[is[q]] - Rows::sum(Rows::dot(room.y[b], u, width)));
        set(count + p, count + q, Rows::sum(Rows::dot(inverse[b], u, width)));
      }
    }
    return small_determinant(matrix.data(), side) * (count % 2 ? -1.0 : 1.0);
  }

  const std::vector<int>& rows() const { return ups; }
  const std::vector<int>& columns() const { return downs; }

  std::vector<int> ups, downs;
  Rows inverse;

 private:
  INLINE V ratio(int i, int j, const V* y, const V* u) const {
    const int a = place_[i], b = place_[j], width = inverse.width;
    const V minus_s = Rows::dot(y, u, width) - Rows::alone(f_.row(j)[i]);
    return Rows::times(inverse.entries(b)[a], minus_s) -
           Rows::times(reinterpret_cast<const Z*>(y)[a], Rows::dot(inverse[b], u, width));
  }

  static Number small_determinant(Number* matrix, int side) {
    Number value{1, 0};
    for (int k = 0; k < side; ++k) {
      Number *row = matrix + k * side, *best = row;
      for (Number* other = row; other < matrix + side * side; other += side) {
        if (abs2(other[k]) > abs2(best[k])) best = other;
      }
      if (best != row) std::swap_ranges(row, row + side, best), value = -value;
      value = value * row[k];
      if (abs2(row[k]) == 0) break;
      for (Number* other = row + side; other < matrix + side * side; other += side) {
        const Number factor = other[k] * reciprocal(row[k]);
        for (int q = k + 1; q < side; ++q) other[q] = other[q] - factor * row[q];
      }
    }
    return value;
  }

  const Orbitals<T>& f_;
  std::vector<int> place_;  // of each site, in U or in D
  Rows pending_;            // y and f[U, i]
};

}  // namespace vmcshard
