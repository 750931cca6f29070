// Products with matrices of spins, by looking up.
//
// A few neighbouring sites have at most 16 patterns. With a table of Σ σ_i W_i for each pattern,
// σW takes one addition for those sites in place of one multiply-add for each. Its transpose adds
// rows up by pattern, and multiplies by the spins once at the end.
#pragma once

#include <cstring>
#include <vector>

#include "walker.h"

namespace vmcshard {

constexpr uint32_t kStripBytes = 2 * kBytes;

// Held as the place of its strip, which spares the inner loops a multiplication.
struct Pattern {
  INLINE uint32_t number() const { return offset / kStripBytes; }

  uint32_t offset;
};

// Numbers the patterns of all clusters of sites.
class Patterns {
 public:
  explicit Patterns(const Space& space) : space(space), each(space.local_size) {
    for (; sites < 4 && each * space.local_size <= 16; ++sites) {
      multiplier_ += each << (24 - 8 * sites), each *= space.local_size;
    }
    clusters = ceil_div(space.sites, sites);
  }

  // The pattern of each cluster. One multiplication adds up four levels with their place values.
  INLINE void encode(const int8_t* __restrict levels, Pattern* __restrict patterns) const {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    const uint32_t each = this->each, multiplier = multiplier_;
    const auto take = [&](int cluster, uint32_t word) INLINE_LAMBDA {
      patterns[cluster] = {(cluster * each + (word * multiplier >> 24)) * kStripBytes};
    };
    const int whole = sites == 4 ? space.sites / 4 : 0;
    for (int cluster = 0; cluster < whole; ++cluster) {
      uint32_t word;
      std::memcpy(&word, levels + 4 * cluster, 4);
      take(cluster, word);
    }
    for (int cluster = whole; cluster < clusters; ++cluster) {
      uint32_t word = 0;
      for (int i = 0, site = cluster * sites; i < sites && site < space.sites; ++i, ++site) {
        word |= levels[site] << 8 * i;
      }
      take(cluster, word);
    }
  }

  // Calls use(pattern, site, spin) for every site of every pattern. A bias has the site after the
  // last and the spin 1, and belongs to the first cluster.
  template <class Use>
  INLINE void for_each_spin(int cluster, Use use) const {
    const int first = cluster * sites, end = std::min(first + sites, space.sites);
    for (int site = first, run = 1; site < end; ++site, run *= space.local_size) {
      for (int pattern = cluster * each; pattern < (cluster + 1) * each;) {
        for (int level = 0; level < space.local_size; ++level) {
          for (int n = 0; n < run; ++n) use(pattern++, site, space.value(level));
        }
      }
    }
    for (int pattern = 0; cluster == 0 && pattern < each; ++pattern) use(pattern, space.sites, 1);
  }

  int64_t count() const { return int64_t{clusters} * each; }

  Space space;
  int sites = 1, each, clusters;

 private:
  uint32_t multiplier_ = 1 << 24;
};

// A row of real or complex vectors for each pattern. It is stored in strips of two real vectors,
// and worked on by so many clusters at a time as fit the first cache.
template <class Block>
class PatternTable {
  using V = decltype(re(Block{}));
  using Strip = Complex<V>;
  static constexpr int kClusters = 16;

 public:
  PatternTable(const Patterns& patterns, int64_t blocks)
      : patterns_(patterns),
        blocks_(blocks),
        strips_(kIsComplex<Block> ? blocks : ceil_div(blocks, 2)),
        table_(strips_ * patterns.count()) {}

  void clear() { std::fill_n(&table_[0], strips_ * patterns_.count(), Strip{}); }

  // Sets every pattern to Σ σ_i W_i. W has a row for each site, and then one for the bias.
  void tabulate(const Block* weights) {
    const Space space = patterns_.space;
    for_each_cluster([&](Strip* table, int64_t s, int first, int end) INLINE_LAMBDA {
      table[0] = first ? Strip{} : strip(weights + space.sites * blocks_, s, blocks_);
      for (int site = first, known = 1; site < end; ++site, known *= space.local_size) {
        const Strip weight = strip(weights + site * blocks_, s, blocks_);
        for (int level = space.local_size - 1; level >= 0; --level) {
          const Strip added = weight * filled<V>(space.value(level));
          for (int n = 0; n < known; ++n) table[level * known + n] = table[n] + added;
        }
      }
    });
  }

  // The transpose of `tabulate`, which uses the table up.
  void untabulate(Block* weights) {
    const Space space = patterns_.space;
    for_each_cluster([&](Strip* table, int64_t s, int first, int end) INLINE_LAMBDA {
      int known = 1;
      for (int site = first + 1; site < end; ++site) known *= space.local_size;
      for (int site = end - 1; site >= first; --site, known /= space.local_size) {
        Strip weight{};
        for (int level = 0; level < space.local_size; ++level) {
          Strip sum{};
          for (int n = 0; n < known; ++n) {
            sum = sum + table[level * known + n];
            if (level) table[n] = table[n] + table[level * known + n];
          }
          weight = weight + sum * filled<V>(space.value(level));
        }
        set_strip(weights + site * blocks_, s, blocks_, weight);
      }
      if (first == 0) set_strip(weights + space.sites * blocks_, s, blocks_, table[0]);
    });
  }

  // For each of `count` configurations, the sum of the rows of its patterns.
  void look_up(const Pattern* patterns, int64_t count, Block* rows) const {
    const auto sum = [](auto table, auto own, int size, bool first, Block* row, int64_t s,
                        int64_t blocks) INLINE_LAMBDA {
      Strip even = first ? Strip{} : strip(row, s, blocks);
      Strip odd = size % 2 ? table(own[size - 1]) : Strip{};
      const int pairs = size / 2;
#pragma GCC unroll 2
      for (int c = 0; c < pairs; ++c) {
        even = even + table(own[2 * c]), odd = odd + table(own[2 * c + 1]);
      }
      set_strip(row, s, blocks, even + odd);
    };
    in_pieces(patterns, count, rows, sum);
  }

  // The transpose of `look_up`.
  void add_up(const Pattern* patterns, int64_t count, const Block* rows) {
    const auto add = [](auto table, auto own, int size, bool, const Block* row, int64_t s,
                        int64_t blocks) INLINE_LAMBDA {
      const Strip added = strip(row, s, blocks);
#pragma GCC unroll 16
      for (int c = 0; c < size; ++c) table(own[c]) = table(own[c]) + added;
    };
    in_pieces(patterns, count, rows, add);
  }

 private:
  template <class Work>
  INLINE void for_each_cluster(Work work) {
    for (int64_t s = 0, cluster = 0; s < strips_; ++s) {
      for (int first = 0; first < patterns_.space.sites; first += patterns_.sites, ++cluster) {
        work(&table_[cluster * patterns_.each], s, first,
             std::min(first + patterns_.sites, patterns_.space.sites));
      }
    }
  }

  template <class Row, class Work>
  INLINE void in_pieces(const Pattern* patterns, int64_t count, Row* rows, Work work) const {
    const int64_t clusters = patterns_.clusters, blocks = blocks_;
    for (int64_t s = 0; s < strips_; ++s) {
      char* const start = reinterpret_cast<char*>(&table_[s * patterns_.count()]);
      const auto table = [start](Pattern pattern) INLINE_LAMBDA -> Strip& {
        return *reinterpret_cast<Strip*>(start + pattern.offset);
      };
      for (int64_t first = 0; first < clusters; first += kClusters) {
        const auto all = [&](int size) INLINE_LAMBDA {
          for (int64_t n = 0; n < count; ++n) {
            work(table, patterns + n * clusters + first, size, first == 0, rows + n * blocks, s,
                 blocks);
          }
        };
        first + kClusters <= clusters ? all(kClusters) : all(clusters - first);
      }
    }
  }

  static INLINE Strip strip(const Block* row, int64_t s, int64_t blocks) {
    if constexpr (kIsComplex<Block>) {
      return row[s];
    } else {
      return {row[2 * s], 2 * s + 1 < blocks ? row[2 * s + 1] : V{}};
    }
  }

  static INLINE void set_strip(Block* row, int64_t s, int64_t blocks, Strip value) {
    if constexpr (kIsComplex<Block>) {
      row[s] = value;
    } else {
      row[2 * s] = value.re;
      if (2 * s + 1 < blocks) row[2 * s + 1] = value.im;
    }
  }

  Patterns patterns_;
  int64_t blocks_, strips_;
  Aligned<Strip> table_;
};

}  // namespace vmcshard
