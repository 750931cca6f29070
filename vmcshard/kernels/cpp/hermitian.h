// Hermitian matrices, in a layout that their products read and write without copying.
//
// A band is 48 rows, stored column by column, with a column's imaginary parts after its real ones.
// A Hermitian matrix keeps each band up to the diagonal. The layout is the same for every width of
// vectors, so ranks on different processors can add their matrices.
#pragma once

#include "call.h"
#include "lanes.h"

namespace vmcshard {

constexpr int kBand = 48;

template <class Real, bool kComplex>
struct Column {
  using T = Real;
  using Value = MaybeComplex<T, kComplex>;
  using Block = MaybeComplex<Vec<T>, kComplex>;
  static constexpr int kBlocks = kBand / kLanes<T>;

  INLINE Value at(int row) const {
    if constexpr (kComplex) {
      return {parts[0][row], parts[1][row]};
    } else {
      return parts[0][row];
    }
  }
  INLINE void set(int row, Value value) {
    parts[0][row] = re(value);
    if constexpr (kComplex) parts[1][row] = im(value);
  }
  INLINE Block block(int b) const {
    if constexpr (kComplex) {
      return {load(parts[0] + b * kLanes<T>), load(parts[1] + b * kLanes<T>)};
    } else {
      return load(parts[0] + b * kLanes<T>);
    }
  }
  INLINE void set_block(int b, Block block) {
    store(re(block), parts[0] + b * kLanes<T>);
    if constexpr (kComplex) store(im(block), parts[1] + b * kLanes<T>);
  }

  T parts[1 + kComplex][kBand];
};

// The first column of a band of a Hermitian matrix.
constexpr int64_t band_start(int64_t band) { return band * (band + 1) / 2 * kBand; }

constexpr int rows_in(int64_t band, int64_t size) {
  return std::min<int64_t>(kBand, size - band * kBand);
}

namespace bands {

// So many columns of both factors fit the first cache.
constexpr int kDepth = 128;
// With three vectors of rows, the sums take 24 of 32 registers, or 12 of 16.
constexpr int kColumns = kBytes == 64 ? 8 : 4;

template <int kStride, class T>
__attribute__((noinline)) void add_real(T sign, const T* a, const T* b, int64_t depth, T* c,
                                        int rows, int columns) {
  for (int row = 0; row < rows; row += 3 * kLanes<T>) {
    for (int column = 0; column < columns; column += kColumns) {
      Vec<T> sums[3 * kColumns] = {};
      const T *left = a + row, *right = b + column;
#pragma GCC unroll 2
      for (int64_t k = 0; k < depth; ++k, left += kStride, right += kStride) {
#pragma GCC unroll 24
        for (int n = 0; n < 3 * kColumns; ++n) {
          sums[n] += load(left + n % 3 * kLanes<T>) * right[n / 3];
        }
      }
#pragma GCC unroll 24
      for (int n = 0; n < 3 * kColumns; ++n) {
        T* into = c + (column + n / 3) * kStride + row + n % 3 * kLanes<T>;
        store(load(into) + sign * sums[n], into);
      }
    }
  }
}

}  // namespace bands

// C += sign · A B†, for bands of `depth` columns. Rows beyond those named must be zero.
template <class T, bool kComplex>
void add_product(int sign, const Column<T, kComplex>* a, const Column<T, kComplex>* b,
                 int64_t depth, Column<T, kComplex>* c, int rows_of_a, int rows_of_b) {
  for (int64_t k = 0; k < depth; k += bands::kDepth) {
    const auto add = [&](int sign, int of_a, int of_b) {
      const auto part = [](auto* column, int n) {
        return reinterpret_cast<const T*>(column) + n * kBand;
      };
      bands::add_real<(1 + kComplex) * kBand>(T(sign), part(a + k, of_a), part(b + k, of_b),
                                              std::min<int64_t>(bands::kDepth, depth - k),
                                              reinterpret_cast<T*>(c) + (of_a ^ of_b) * kBand,
                                              rows_of_a, rows_of_b);
    };
    add(sign, 0, 0);
    if constexpr (kComplex) add(-sign, 0, 1), add(sign, 1, 1), add(sign, 1, 0);
  }
}

// One band of the matrix whose entry (i, k) is entry(i, k).
template <class C, class Entry>
INLINE void fill_band(C* band, int rows, int64_t depth, Entry entry) {
  if (rows < kBand) std::fill_n(band, depth, C{});
  // In pieces that stay in the cache, whichever way the entries lie.
  for (int64_t first = 0; first < depth; first += 16) {
    for (int i = 0; i < rows; ++i) {
      for (int64_t k = first; k < std::min(first + 16, depth); ++k) band[k].set(i, entry(i, k));
    }
  }
}

// A A†, or with the attribute `of_columns` A† A.
template <class C>
void gram(Call& call) {
  const auto a = call.input<typename C::Value>();
  C* const matrix = reinterpret_cast<C*>(call.output<typename C::T>().data);
  const bool of_columns = call.integer("of_columns");
  const int64_t size = a.shape[of_columns], depth = a.shape[!of_columns];
  const int64_t count = ceil_div(size, kBand);
  // A few megabytes of A at a time, and enough for the pass over the result not to count.
  const int64_t most = std::max<int64_t>(4 * bands::kDepth, (4 << 20) / (count * sizeof(C)));
  const int64_t stride = ceil_div(depth, ceil_div(depth, most));
  const Aligned<C> slab(count * stride);
  for (int64_t first = 0; first < depth; first += stride) {
    const int64_t width = std::min(stride, depth - first);
    call.for_each(count, [&](int64_t band) {
      C* columns = &slab[band * stride];
      const int rows = rows_in(band, size);
      if (!of_columns) {
        const auto* corner = &a[band * kBand * depth + first];
        return fill_band(columns, rows, width,
                         [&](int i, int64_t k) { return corner[i * depth + k]; });
      }
      for (int64_t k = 0; k < width; ++k) {
        const auto* row = &a[(first + k) * size + band * kBand];
        if (rows < kBand) columns[k] = {};
        for (int i = 0; i < rows; ++i) columns[k].set(i, conj(row[i]));
      }
    });
    call.for_each(count, [&](int64_t turn) {
      const int64_t i = count - 1 - turn;  // the longest first, so that all threads end together
      for (int64_t j = 0; j <= i; ++j) {
        C* tile = matrix + band_start(i) + j * kBand;
        if (first == 0) std::fill_n(tile, kBand, C{});
        add_product(1, &slab[i * stride], &slab[j * stride], width, tile, rows_in(i, size),
                    rows_in(j, size));
      }
    });
  }
}

}  // namespace vmcshard
