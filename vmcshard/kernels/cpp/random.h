// JAX's random bits, so that a chain makes the same moves here as there.
//
// Threefry-2x32: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
#pragma once

#include "lanes.h"

namespace vmcshard {

template <class Word>
struct Words {
  Word high, low;
};
using Key = Words<uint32_t>;

// In place of each counter, its random bits. Each round waits for the last, so a few counters
// side by side cost no more than one.
template <class Word, int kCount>
INLINE void threefry(Key key, Words<Word> (&words)[kCount]) {
  constexpr int kRotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t schedule[3] = {key.high, key.low, key.high ^ key.low ^ 0x1BD11BDA};
#pragma GCC unroll 21
  for (uint32_t round = 0; round <= 20; ++round) {
    const int bits = kRotations[(round + 7) % 8];
#pragma GCC unroll 8
    for (auto& [a, b] : words) {
      if (round > 0) a += b, b = (b << bits | b >> (32 - bits)) ^ a;
      if (round % 4 == 0)
        a += schedule[round / 4 % 3], b += schedule[(round / 4 + 1) % 3] + round / 4;
    }
  }
}

// The numbers of jax.random.bits(jax.random.fold_in(key, index), dtype=uint64), one by one.
class Stream {
 public:
  void start(Key key, uint32_t index) {
    Key folded[1] = {{0, index}};
    threefry(key, folded);
    key_ = folded[0], used_ = 0;
  }

  INLINE Words<uint32_t> next() {
    const uint32_t i = used_++ % kCount;
    if (i == 0) refill();
    return {high_[i], low_[i]};
  }

 private:
  static constexpr int kWidth = kLanes<uint32_t>, kCount = 32, kVectors = kCount / kWidth;

  void refill() {
    Vec<uint32_t> counters;
    for (int i = 0; i < kWidth; ++i) counters[i] = i;
    Words<Vec<uint32_t>> words[kVectors];
#pragma GCC unroll 8
    for (int n = 0; n < kVectors; ++n)
      words[n] = {Vec<uint32_t>{}, counters + (used_ - 1 + n * kWidth)};
    threefry(key_, words);
#pragma GCC unroll 8
    for (int n = 0; n < kVectors; ++n) {
      store(words[n].high, high_ + n * kWidth), store(words[n].low, low_ + n * kWidth);
    }
  }

  Key key_{};
  uint32_t used_ = 0, high_[kCount] = {}, low_[kCount] = {};
};

}  // namespace vmcshard
