// The moves of sampling/moves.py, on one chain and from the same 32 bits.
#pragma once

#include <vector>

#include "walker.h"

namespace vmcshard {

struct Proposal {
  Change change;
  double hastings;  // 0 where there is nothing to propose
};

class Move {
 public:
  enum Kind { kFlip, kLadder, kExchange };

  // Both tables have a row for each choice. Only a flip has `shifts`.
  Move(Call& call, const Space& space)
      : kind_(Kind(call.integer("move"))), space_(space), sites_(call.input<int32_t>()) {
    choices_ = sites_.shape[0], width_ = sites_.shape[1];
    proposed_.resize(width_);
    if (kind_ == kFlip) shifts_ = call.input<int8_t>().data;
    if (kind_ == kExchange) {
      touching_ = call.input<uint64_t>().data;
      antiparallel_.resize(ceil_div(choices_, 64));
    }
  }

  void start(const int8_t* levels) {
    if (kind_ != kExchange) return;
    std::fill(antiparallel_.begin(), antiparallel_.end(), 0);
    for (int site = 0; site < space_.sites; ++site) {
      if (levels[site]) toggle(site);
    }
    count_ = 0;
    for (uint64_t word : antiparallel_) count_ += __builtin_popcountll(word);
  }

  // How many sites every proposal changes, or 0 if that varies.
  int size() const { return kind_ != kFlip ? 2 : width_ == 1; }

  INLINE Proposal propose(const int8_t* levels, uint32_t bits, int size) {
    const int64_t choice = below(bits, choices_);
    if (size == 1) {
      const int site = sites_[choice];
      proposed_[0] = {site, space_.step(levels[site], shifts_[choice])};
      return {{proposed_.data(), 1}, 1};
    }
    if (size == 2 && kind_ == kExchange) return exchange(levels, bits);
    const int32_t* sites = &sites_[choice * width_];
    if (size == 2) {
      proposed_[0] = {sites[0], -1}, proposed_[1] = {sites[1], 1};
      const bool possible = levels[sites[0]] > 0 && levels[sites[1]] < space_.local_size - 1;
      return {{proposed_.data(), 2}, double(possible)};
    }
    for (; size < width_ && sites[size] < space_.sites; ++size) {
      proposed_[size] = {sites[size],
                         space_.step(levels[sites[size]], shifts_[choice * width_ + size])};
    }
    return {{proposed_.data(), size}, 1};
  }

  INLINE void accept(Change change) {
    if (change.size != 2 || kind_ != kExchange) return;
    for (Shift shift : change) toggle(shift.site);
    count_ = count_after_;
  }

 private:
  static int64_t below(uint32_t bits, uint64_t count) { return bits * count >> 32; }

  static int nth_set_bit(uint64_t word, int n) {
#if defined(__BMI2__)
    return __builtin_ctzll(__builtin_ia32_pdep_di(uint64_t{1} << n, word));
#else
    for (; n > 0; --n) word &= word - 1;
    return __builtin_ctzll(word);
#endif
  }

  const uint64_t* touching(int site) const { return touching_ + site * antiparallel_.size(); }

  void toggle(int site) {
    const uint64_t* bonds = touching(site);
    for (uint64_t& word : antiparallel_) word ^= *bonds++;
  }

  INLINE Proposal exchange(const int8_t* levels, uint32_t bits) {
    if (count_ == 0) return {{}, 0};
    // The word is found without a branch, which would be mispredicted every other time.
    const int n = below(bits, count_);
    int word = 0, before = 0, passed = 0;
    for (uint64_t bonds : antiparallel_) {
      passed += __builtin_popcountll(bonds);
      word += passed <= n, before = passed <= n ? passed : before;
    }
    const int32_t* ends = &sites_[2 * (64 * word + nth_set_bit(antiparallel_[word], n - before))];
    const int step = levels[ends[1]] - levels[ends[0]];
    proposed_[0] = {ends[0], step}, proposed_[1] = {ends[1], -step};
    const uint64_t *one = touching(ends[0]), *other = touching(ends[1]);
    int after = 0;
    for (uint64_t bonds : antiparallel_) after += __builtin_popcountll(bonds ^ *one++ ^ *other++);
    count_after_ = after;
    return {{proposed_.data(), 2}, double(count_) / after};
  }

  Kind kind_;
  Space space_;
  Array<const int32_t> sites_;
  const int8_t* shifts_ = nullptr;
  const uint64_t* touching_ = nullptr;
  int64_t choices_, width_;
  std::vector<Shift> proposed_;
  std::vector<uint64_t> antiparallel_;
  int count_ = 0, count_after_ = 0;
};

}  // namespace vmcshard
