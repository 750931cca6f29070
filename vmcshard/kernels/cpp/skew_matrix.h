// The Pfaffian of A = F[o, o] for the occupied orbitals o of one configuration, with B = A⁻¹ and
// its updates. The formulas are in models/pfaffian/updates.py.
#pragma once

#include <cmath>

#include "exponential.h"
#include "matrix.h"
#include "orbitals.h"

namespace vmcshard {

// Replaces a small antisymmetric matrix by its inverse, and returns its Pfaffian. If that is 0,
// the matrix is left half done. `is_used` and `room` are scratch, for `side` and twice that.
inline Number invert_small(Number* matrix, int side, char* is_used, Number* room) {
  Number value{1, 0}, *const g = room, *const h = room + side;
  std::fill_n(is_used, side, false);
  for (int a = 0; a < side; ++a) {
    if (is_used[a]) continue;
    const Number* row = matrix + a * side;
    int b = -1, between = 0;
    for (int j = a + 1, passed = 0; j < side; passed += !is_used[j++]) {
      if (!is_used[j] && (b < 0 || abs2(row[j]) > abs2(row[b]))) b = j, between = passed;
    }
    value = value * (between % 2 ? -row[b] : row[b]);
    if (abs2(row[b]) == 0) break;
    const Number share = reciprocal(row[b]);
    std::copy_n(row, side, g), std::copy_n(matrix + b * side, side, h);
    g[a].re -= 1, h[b].re -= 1, is_used[b] = true;
    for (int i = 0; i < side; ++i) {
      const Number of_g = h[i] * share, of_h = g[i] * share;
      Number* const into = matrix + i * side;
      for (int j = 0; j < side; ++j) into[j] = into[j] + of_g * g[j] - of_h * h[j];
    }
  }
  return value;
}

template <class T>
class SkewMatrix {
  using V = Vec<T>;
  using Z = Complex<T>;
  using Rows = ComplexRows<T>;

 public:
  // What all matrices of one thread share. Row n of `r` and of `y` belongs to the n-th site of
  // those that were last prepared.
  struct Room {
    explicit Room(int size)
        : rows(4, size), r(size, size), y(2 * size, size), labels(rows.width), is_used(2 * size) {}

    Rows rows, r, y;
    std::vector<Mask<V>> labels;
    std::vector<char> is_used;
    std::vector<Number> small;
  };

  explicit SkewMatrix(const Orbitals<T>& f) : inverse(f.size, f.size), f_(f), occupied_(f.size) {}

  // Each pass inverts a block of two rows in place: the first that is unused, and that of its
  // largest entry. Nothing is swapped, and the matrix stays antisymmetric.
  Scaled<Number> start(const int8_t* levels, Room& room) {
    const int n = f_.size, width = inverse.width;
    for (int i = 0; i < n; ++i) occupied_[i] = 2 * i + (i < f_.sites && levels[i] != f_.row_level);
    for (int i = 0; i < n; ++i) inverse.gather(i, f_.row(occupied_[i]), occupied_.data(), n);
    Mask<V>* const labels = room.labels.data();
    char* const is_used = room.is_used.data();
    inverse.label_columns(n, labels), std::fill_n(is_used, n, false);
    const auto use = [&](int column) INLINE_LAMBDA {
      Mask<V>& own = labels[column / Rows::kEach];
      own |= own == column, is_used[column] = true;
    };

    Scaled<Number> value{{n / 2 * std::log(f_.largest), 0}, {1, 0}};
    for (int a = 0, done = 0; a < n; ++a) {
      if (is_used[a]) continue;
      use(a);
      const int b = inverse.largest_in(inverse[a], labels);
      Z pivot = inverse.entries(a)[b];
      if (size_of(pivot) < kLeastPivot<T>) pivot = {kLeastPivot<T>, 0};
      const bool is_odd = std::count(is_used + a, is_used + b, false) % 2;
      use(b);
      const Z share = reciprocal(pivot);
      V *const g = room.rows[0], *const h = room.rows[1];
      Z *const of_a = room.rows.entries(0), *const of_b = room.rows.entries(1);
      std::copy_n(inverse[a], width, g), std::copy_n(inverse[b], width, h);
      of_a[a] = of_b[b] = {-1, 0}, of_a[b] = pivot, of_b[a] = -pivot;
      for (int w = 0; w < width; ++w) {
        room.rows[2][w] = Rows::times(share, h[w]), room.rows[3][w] = Rows::times(-share, g[w]);
      }
      add_outer(room);
      // The sum gives these two rows too, but with fewer digits.
      for (int w = 0; w < width; ++w)
        inverse[a][w] = room.rows[2][w], inverse[b][w] = room.rows[3][w];
      inverse.entries(a)[a] = inverse.entries(b)[b] = Z{};
      inverse.entries(a)[b] = -share, inverse.entries(b)[a] = share;

      value.factor = value.factor * Number{pivot.re, pivot.im} * (is_odd ? -1.0 : 1.0);
      if (++done % 32 == 0 || done == n / 2) {
        const double size = size_of(value.factor);
        value = {value.logarithm + std::log(size), value.factor * (1 / size)};
      }
    }
    return value;
  }

  // Finds the r of so many sites, and the y of the first `full` of them.
  void prepare(const int* sites, int count, int full, Room& room) const {
    const int n = f_.size, width = inverse.width;
    for (int p = 0; p < count; ++p) room.r.gather(p, empty(sites[p]), occupied_.data(), n);
    if (full < 4) {
      for (int p = 0; p < full; ++p) {
        const Z* const r = room.r.entries(p);
        inverse.combine(n, [=](int m) INLINE_LAMBDA { return r[m]; }, room.y[p]);
      }
      return;
    }
    for (int part = 0; part < 2; ++part) {
      const Strided<T> parts{&room.r.entries(0)->re + part, full, n, width * kLanes<T>, 2};
      multiply(parts, inverse[0], room.y[part * full], width);
    }
    for (int w = 0; w < full * width; ++w) room.y[0][w] += Rows::times_i(room.y[full][w]);
  }

  // Numbers that add up to the ratio after site i has flipped, which is prepared in row p.
  INLINE V flipped(int i, int p, const Room& room) const {
    return -Rows::dot(room.r[p], inverse[i], inverse.width);
  }

  // The same for the sites i and j in the rows p and q. Only the first needs its y.
  INLINE V flipped(int i, int p, int j, int q, const Room& room) const {
    const int width = inverse.width;
    const V* const r = room.r[q];
    const Z* const y = room.y.entries(p);
    const V z = Rows::dot(r, room.y[p], width) + Rows::alone(empty(i)[occupied_[j] ^ 1]);
    return Rows::times(y[j], Rows::dot(r, inverse[i], width)) -
           Rows::times(y[i], Rows::dot(r, inverse[j], width)) -
           Rows::times(inverse.entries(i)[j], z);
  }

  // The ratio after any number of flips, whose sites have their y in these rows. It leaves S⁻¹ in
  // `room.small`.
  template <class RowOf>
  Number flipped(const int* sites, int count, RowOf row_of, Room& room) const {
    const int side = 2 * count;
    room.small.assign(side * (side + 2), Number{});
    Number* const s = room.small.data();
    const auto set = [&](int a, int b, Z z) {
      s[a * side + b] = {z.re, z.im}, s[b * side + a] = {-z.re, -z.im};
    };
    for (int a = 0; a < count; ++a) {
      const int i = sites[a], p = row_of(a);
      for (int b = 0; b < count; ++b) set(2 * b, 2 * a + 1, room.y.entries(p)[sites[b]]);
      for (int b = a + 1; b < count; ++b) {
        const Z sum = Rows::sum(Rows::dot(room.y[p], room.r[row_of(b)], inverse.width));
        set(2 * a, 2 * b, inverse.entries(i)[sites[b]]);
        set(2 * a + 1, 2 * b + 1, empty(i)[occupied_[sites[b]] ^ 1] + sum);
      }
    }
    return invert_small(s, side, room.is_used.data(), s + side * side);
  }

  void flip(const int* sites, int count, Room& room) {
    const int width = inverse.width, side = 2 * count;
    prepare(sites, count, count, room);
    flipped(sites, count, [](int a) { return a; }, room);
    // The rows of G take the places of r and y.
    for (int a = 0; a < count; ++a) {
      for (int w = 0; w < width; ++w)
        room.r[a][w] = inverse[sites[a]][w], room.y[a][w] = -room.y[a][w];
      room.y.entries(a)[sites[a]].re += 1, occupied_[sites[a]] ^= 1;
    }
    const auto g = [&](int b) INLINE_LAMBDA { return (b % 2 ? room.y : room.r)[b / 2]; };
    for (int a = 0; a < side; ++a) {
      const Number* const row = &room.small[a * side];
      const auto factor = [&](int b) INLINE_LAMBDA { return narrowed<Z>(row[b]); };
      V* const h = room.rows[a % 2];
      std::fill_n(h, width, V{}), std::copy_n(g(a), width, room.rows[2 + a % 2]);
      for (int b = 0; b < side; ++b) {
        for (int w = 0; b != a && w < width; ++w) h[w] += Rows::times(factor(b), g(b)[w]);
      }
      if (a % 2) add_outer(room);
    }
  }

  const std::vector<int>& rows() const { return occupied_; }
  const std::vector<int>& columns() const { return occupied_; }

  Rows inverse;

 private:
  // The row of F for the orbital that site i leaves empty.
  const Z* empty(int i) const { return f_.row(occupied_[i] ^ 1); }

  // Adds the outer products of the scratch rows 2 with 0, and 3 with 1.
  __attribute__((noinline)) void add_outer(const Room& room) {
    const Z* factors[] = {room.rows.entries(2), room.rows.entries(3)};
    const V* others[] = {room.rows[0], room.rows[1]};
    const auto factor = [&](int r, int p) INLINE_LAMBDA { return factors[r][p]; };
    inverse.template add_outer<2>(f_.size, 0, 0, factor, others);
  }

  const Orbitals<T>& f_;
  std::vector<int> occupied_;
};

}  // namespace vmcshard
