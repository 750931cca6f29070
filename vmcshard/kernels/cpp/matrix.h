// Products of small matrices that lie in the processor's cache.
#pragma once

#include <algorithm>

#include "vectors.h"

namespace vmcshard {

// A real matrix whose entry (i, k) is data[i · down + k · across].
template <class T>
struct Strided {
  const T* data;
  int64_t rows, inner, down, across;
};

namespace tiles {

constexpr int kRows = 4;
// With 32 registers, 24 hold sums, and with 16 registers, 12.
constexpr int kColumns = kBytes == 64 ? 6 : 3;

template <int kHeight, int kWidth, class T, class V>
void multiply(Strided<T> a, const V* b, V* c, int64_t columns, bool add) {
  V sums[kHeight][kWidth];
#pragma GCC unroll 24
  for (int n = 0; n < kHeight * kWidth; ++n) {
    sums[n / kWidth][n % kWidth] = add ? c[n / kWidth * columns + n % kWidth] : V{};
  }
  for (int64_t k = 0; k < a.inner; ++k, b += columns, a.data += a.across) {
#pragma GCC unroll 24
    for (int n = 0; n < kHeight * kWidth; ++n) {
      sums[n / kWidth][n % kWidth] += a.data[n / kWidth * a.down] * b[n % kWidth];
    }
  }
#pragma GCC unroll 24
  for (int n = 0; n < kHeight * kWidth; ++n) {
    c[n / kWidth * columns + n % kWidth] = sums[n / kWidth][n % kWidth];
  }
}

// All rows of `width` columns.
template <int kWidth, class T, class V>
void strip(int64_t width, Strided<T> a, const V* b, V* c, int64_t columns, bool add) {
  if constexpr (kWidth > 1) {
    if (width < kWidth) return strip<kWidth - 1>(width, a, b, c, columns, add);
  }
  for (; a.rows >= kRows; a.rows -= kRows, a.data += kRows * a.down, c += kRows * columns) {
    multiply<kRows, kWidth>(a, b, c, columns, add);
  }
  for (; a.rows > 0; --a.rows, a.data += a.down, c += columns) {
    multiply<1, kWidth>(a, b, c, columns, add);
  }
}

}  // namespace tiles

// C = A B, or with `add` C + A B. A row of B or of C is `blocks` real or complex vectors.
template <class T, class Block>
void multiply(Strided<T> a, const Block* b, Block* c, int64_t blocks, bool add = false) {
  const int64_t columns = blocks * (1 + kIsComplex<Block>);
  const int64_t width = ceil_div(columns, ceil_div(columns, tiles::kColumns));
  for (int64_t first = 0; first < columns; first += width) {
    tiles::strip<tiles::kColumns>(std::min(width, columns - first), a,
                                  reinterpret_cast<const Vec<T>*>(b) + first,
                                  reinterpret_cast<Vec<T>*>(c) + first, columns, add);
  }
}

}  // namespace vmcshard
