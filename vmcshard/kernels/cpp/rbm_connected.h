// All ratios of one configuration of a projected RBM.
//
// Under a change of two sites with the rows g and h, a unit's factor is h (high · g + low / h).
// Each summand depends on one site, so it serves all the changes of that site, and a factor takes
// one addition. Here the terms stand on the lanes, which spares multiplying across them.
#pragma once

#include "rbm_projected.h"

namespace vmcshard {

// The changes of two sites among some changes, and the summands that they need: of g for the lower
// step, and of 1/h for the higher, which is the g of its opposite.
struct SitePairs {
  struct Summand {
    int row;
    bool high;
  };
  struct Pair {
    int number, summands[2], rows[2];
  };

  template <class Hidden>
  void take(const Changes& changes, const Hidden& units, bool wanted) {
    pairs.clear(), others.clear(), summands.clear(), places_.assign(2 * units.rows(), -1);
    const auto place = [&](int row, bool high) {
      int& found = places_[2 * row + high];
      if (found < 0) found = summands.size(), summands.push_back({row, high});
      return found;
    };
    int total = 0;
    for (const Batch& batch : changes) {
      for (int n = 0; n < batch.count; ++n, ++total) {
        if (!wanted || batch.size != 2) {
          others.push_back({total, batch[n]});
          continue;
        }
        const Shift* ends = batch[n].shifts;
        const bool swapped = ends[0].step > ends[1].step;
        const Shift a = ends[swapped], b = ends[!swapped];
        pairs.push_back({total,
                         {place(units.row(a), true), place(units.row({b.site, -b.step}), false)},
                         {units.row(a), units.row(b)}});
      }
    }
    count = pairs.size();
    while (pairs.size() % kAbreast) pairs.push_back(pairs.back());
  }

  int count = 0;
  std::vector<Pair> pairs;  // `count` of them, and then repeats of the last
  std::vector<std::pair<int, Change>> others;
  std::vector<Summand> summands;

 private:
  std::vector<int> places_;
};

template <class Hidden>
class ConnectedRBM : public ProjectedRBM<Hidden> {
  using Base = ProjectedRBM<Hidden>;
  using Block = typename Hidden::Block;
  using Terms = typename Base::Terms;
  static constexpr int kWidth = Hidden::kWidth;
  // Units whose summands stay in the first cache together.
  static constexpr int kUnits = std::min(4, kWidth);
  using Units = std::array<Block, kUnits>;
  static constexpr int64_t kLargestTable = int64_t{1} << 26;

 public:
  // The table of all terms outgrows the second cache, and that of one group does not.
  static constexpr int kTogether = 4;

  explicit ConnectedRBM(Call& call) : Base(call), chunks_(ceil_div(this->count, kUnits)) {
    const auto& projection = this->projection;
    const int64_t rows = this->rows(), size = projection.groups * chunks_ * rows;
    const bool fills_lanes = 2 * projection.count > kWidth;
    if (!fills_lanes || size * sizeof(Units) > kLargestTable || !call.integer("pairs")) return;
    table_.emplace(size);
    call.for_each(projection.groups, [&](int64_t group) {
      for (int64_t row = 0; row < rows; ++row) {
        const auto& g = this->labels(group)[row].g;
        if (g[0] == nullptr) continue;  // no step
        by_unit(
            group, [&](int k, int64_t b) { return g[k][b]; },
            [&](int64_t chunk) -> Units& {
              return (*table_)[(group * chunks_ + chunk) * rows + row];
            });
      }
    });
  }

  class Summands : public Base::Summands {
   public:
    explicit Summands(const ConnectedRBM& model)
        : Base::Summands(model),
          rbm_(model),
          odds_(2 * model.chunks_),
          summands_(2 * model.rows()) {}

    void expect(const Changes& changes) { sorted_.take(changes, rbm_, rbm_.table_.has_value()); }

    void ratios(int64_t group, Terms* out) {
      if (!sorted_.pairs.empty()) pair_ratios(group, out);
      for (auto [n, change] : sorted_.others) out[n] = this->ratio(group, change);
    }

   private:
    void pair_ratios(int64_t group, Terms* out) {
      const auto* odds = this->odds_of(group, 0);
      const int64_t blocks = rbm_.blocks, rows = rbm_.rows();
      rbm_.by_unit(
          group, [&](int k, int64_t b) { return odds[k * blocks + b].low; },
          [&](int64_t chunk) -> Units& { return odds_[2 * chunk]; });
      rbm_.by_unit(
          group, [&](int k, int64_t b) { return odds[k * blocks + b].high; },
          [&](int64_t chunk) -> Units& { return odds_[2 * chunk + 1]; });
      products_.assign(sorted_.pairs.size(), filled<Block>(1));
      Units* const summands = summands_.data();
      for (int64_t chunk = 0; chunk < rbm_.chunks_; ++chunk) {
        const Units *g = &(*rbm_.table_)[(group * rbm_.chunks_ + chunk) * rows],
                    *own = &odds_[2 * chunk];
        Units* into = summands;
        for (const auto [row, high] : sorted_.summands) {
#pragma GCC unroll 4
          for (int j = 0; j < kUnits; ++j) (*into)[j] = own[high][j] * g[row][j];
          ++into;
        }
        const auto* pairs = sorted_.pairs.data();
        Block* product = products_.data();
        for (size_t n = 0; n < products_.size();
             n += kAbreast, pairs += kAbreast, product += kAbreast) {
          const Block* ends[kAbreast][2];
#pragma GCC unroll 8
          for (int m = 0; m < 2 * kAbreast; ++m) {
            ends[m / 2][m % 2] = summands[pairs[m / 2].summands[m % 2]].data();
          }
          const auto factor = [&](int m, int j) INLINE_LAMBDA {
            return j == 0 ? product[m] : ends[m][0][j - 1] + ends[m][1][j - 1];
          };
          products_abreast(kUnits + 1, factor, product);
        }
      }
      const auto* labels = rbm_.labels(group);
      for (int n = 0; n < sorted_.count; ++n) {
        const auto& pair = sorted_.pairs[n];
        const Block gain = labels[pair.rows[0]].gain * labels[pair.rows[1]].gain_with_g;
        out[pair.number] = this->times(gain, products_[n]);
      }
    }

    const ConnectedRBM& rbm_;
    SitePairs sorted_;
    std::vector<Units> odds_, summands_;
    std::vector<Block> products_;
  };
  using Walker = ProjectedWalker<typename Hidden::T, Summands>;

 private:
  // From block b of each term k to a vector for each unit. The first term fills the group.
  template <class BlockOf, class Into>
  INLINE void by_unit(int64_t group, BlockOf block_of, Into into) const {
    const int terms = this->projection.terms_in(group);
    for (int64_t b = 0; b < this->blocks; ++b) {
      Block square[kWidth];
#pragma GCC unroll 16
      for (int k = 0; k < kWidth; ++k) square[k] = block_of(k < terms ? k : 0, b);
      transpose(square);
#pragma GCC unroll 16
      for (int j = 0; j < kWidth; ++j) {
        const int64_t chunk = b * (kWidth / kUnits) + j / kUnits;
        if (chunk < chunks_) into(chunk)[j % kUnits] = square[j];
      }
    }
  }

  int64_t chunks_;
  std::optional<Aligned<Units>> table_;  // g, shape (groups, chunks, rows)
};

}  // namespace vmcshard
