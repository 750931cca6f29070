// The pair amplitudes from which a determinant or a Pfaffian takes its rows and columns.
#pragma once

#include "complex_rows.h"
#include "walker.h"

namespace vmcshard {

// A smaller pivot is raised to this. That moves the ratios of a singular matrix about as much as
// rounding does, and leaves them finite.
template <class T>
constexpr T kLeastPivot = sizeof(T) == 8 ? 1e-8 : 2e-5;

// f over its largest entry, filled up to a square. A configuration selects `size` of its rows.
template <class T>
struct Orbitals {
  using Z = Complex<T>;

  explicit Orbitals(Call& call)
      : sites(call.integer("sites")), row_level(call.integer("row_level")) {
    const auto given = call.input<Z>();
    rows = given.shape[0], side = given.shape[1], size = (side + 1) / 2;
    for (int n = 0; n < rows * side; ++n) largest = std::max<double>(largest, size_of(given[n]));
    f.resize(side * side, Z{}), transposed = f;
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < side; ++j) {
        f[i * side + j] = transposed[j * side + i] = given[i * side + j] * T(1 / largest);
      }
    }
  }

  const Z* row(int i) const { return &f[i * side]; }
  const Z* column(int j) const { return &transposed[j * side]; }

  int sites;
  int row_level;  // that of the spins in a determinant's U, or in a Pfaffian's even orbitals
  int rows = 0, side = 0, size = 0;
  double largest = 0;
  std::vector<Z> f, transposed;
};

}  // namespace vmcshard
