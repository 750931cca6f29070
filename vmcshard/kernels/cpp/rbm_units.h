// The hidden units of an RBM, with one on each lane of a vector.
//
// A change that adds δ to a unit's angle θ multiplies cosh θ by
//
//     e^δ (low + high · g),    with g = e^(−2δ), low = e^θ / 2cosh θ, and high = e^(−θ) / 2cosh θ.
//
// g is a product over the changed sites, from a table. The factors e^δ of all units, with the
// visible bias, make the change's gain. For real weights every term is positive, so saturated
// units lose no digits, as they would with tanh θ.
#pragma once

#include <cmath>
#include <vector>

#include "exponential.h"
#include "patterns.h"

namespace vmcshard {

// factor(0) ··· factor(count − 1), four at a time, so that few products wait for the last.
template <class Factor>
INLINE auto product_of(int64_t count, Factor factor) {
  const auto two = [&](int64_t b) INLINE_LAMBDA { return factor(b) * factor(b + 1); };
  int64_t b = (count - 1) % 4 + 1;
  auto product = b == 4   ? two(0) * two(2)
                 : b == 3 ? two(0) * factor(2)
                 : b == 2 ? two(0)
                          : factor(0);
  for (; b < count; b += 4) product = product * (two(b) * two(b + 2));
  return product;
}

constexpr int kAbreast = 4;

// products[n] = factor(n, 0) ··· factor(n, count − 1). Short products are fastest side by side.
template <class Factor, class Block>
INLINE void products_abreast(int64_t count, Factor factor, Block* products) {
  Block a = factor(0, 0), b = factor(1, 0), c = factor(2, 0), d = factor(3, 0);
#pragma GCC unroll 4
  for (int64_t i = 1; i < count; ++i) {
    a = a * factor(0, i), b = b * factor(1, i), c = c * factor(2, i), d = d * factor(3, i);
  }
  products[0] = a, products[1] = b, products[2] = c, products[3] = d;
}

template <class Real, bool kComplex>
class Units {
 public:
  using T = Real;
  using V = Vec<T>;
  using Block = MaybeComplex<V, kComplex>;
  using Value = MaybeComplex<T, kComplex>;
  using Wide = MaybeComplex<double, kComplex>;
  static constexpr int kWidth = kLanes<T>;
  // Within this, neither e^(2θ) nor |low + high · g|² can leave the range of floats unnoticed.
  static constexpr double kLargestAngle = sizeof(T) == 8 ? 80 : 15;
  static constexpr double kLargestExponent = sizeof(T) == 8 ? 660 : 69;
  static constexpr double kLargestProduct = sizeof(T) == 8 ? 1e290 : 1e30;

  struct Odds {
    Block low, high;
  };

  // Takes the kernel (sites, units), the hidden bias and the visible one. Units that only fill
  // the last vector have no weights, and are a constant factor.
  explicit Units(Call& call) : Units(call, call.input<Value>()) {}

  // a · σ, from the patterns of σ.
  INLINE Wide visible_of(const Pattern* own) const {
    Wide sums[2] = {};
    if (!has_visible_) return sums[0];
    for (int c = 0; c + 1 < patterns.clusters; c += 2) {
      sums[0] = sums[0] + visible_sums_[own[c].number()],
      sums[1] = sums[1] + visible_sums_[own[c + 1].number()];
    }
    if (patterns.clusters % 2)
      sums[0] = sums[0] + visible_sums_[own[patterns.clusters - 1].number()];
    return sums[0] + sums[1];
  }

  // Calls use(b, block) for a row with a number for each unit.
  template <class Use>
  INLINE void for_each_block(const Value* row, Use use) const {
    const int64_t whole = count / kWidth;
    for (int64_t b = 0; b < whole; ++b) use(b, load(row + b * kWidth));
    if (whole == blocks) return;
    Value rest[kWidth] = {};
    std::copy(row + whole * kWidth, row + count, rest);
    use(whole, load(rest));
  }

  void pack(const Value* row, Block* packed) const {
    for_each_block(row, [&](int64_t b, Block block) { packed[b] = block; });
  }

  void unpack(const Block* packed, Value* row) const {
    const int64_t whole = count / kWidth;
    for (int64_t b = 0; b < whole; ++b) store(packed[b], row + b * kWidth);
    for (int64_t j = whole * kWidth; j < count; ++j) {
      row[j] = narrowed<Value>(lane(packed[whole], j % kWidth));
    }
  }

  // The tables of g and of the gains, with a row for each site and step.
  void tabulate() {
    g_.resize(rows() * blocks), log_gains_.resize(rows()), gains_.resize(rows());
    for (int site = 0; site < space.sites; ++site) {
      const Block* own = &weights_[site * blocks];
      for (int step = 1 - space.local_size; step < space.local_size; ++step) {
        if (step == 0) continue;
        const int at = row({site, step});
        const V jump = filled<V>(space.spacing * step);
        Block hidden{}, visible{};
        for (int64_t b = 0; b < blocks; ++b) {
          hidden = hidden + own[b] * jump;
          g_[at * blocks + b] = exponential_within(own[b] * (-2 * jump), 2 * kLargestAngle);
        }
        set_lane(visible, 0, visible_[site] * double(jump[0]));
        gains_[at] = exponential_within(visible + hidden, kLargestExponent);
        log_gains_[at] = {reduce(visible + hidden, kSum), reduce(visible - hidden, kSum)};
      }
    }
  }

  // Rows of one step lie together, since an exchange needs only one step's.
  int64_t rows() const { return int64_t{space.sites} * (2 * space.local_size - 1); }
  INLINE int row(Shift shift) const { return middle_ + shift.step * space.sites + shift.site; }
  const Block* g(int row) const { return &g_[row * blocks]; }

  // Each lane's share of the gain.
  const Block& gains(int row) const { return gains_[row]; }
  // Of the gain, and of the gain times the product of g over the units.
  std::pair<Number, Number> log_gains(int row) const { return log_gains_[row]; }

  // The first half of `odds_of`, for any number of blocks: leaves e^(−2|θ|) in `high`. Two short
  // loops overlap better in the processor than a long one.
  static INLINE void exponentiate(const Block* angles, Odds* odds, int64_t count) {
    for (int64_t b = 0; b < count; ++b) {
      odds[b].high =
          exponential(angles[b] * select(re(angles[b]) < 0, filled<V>(2), filled<V>(-2)));
    }
  }

  // From the angles of one configuration, its odds, and Π 2cosh θ of each lane. Odds are NaN
  // beyond the `largest` angle.
  INLINE Scaled<Block> odds_of(const Block* angles, Odds* odds, T largest = kLargestAngle) const {
    Scaled<Block> product;
    for (int64_t b = 0; b < blocks; ++b) {
      const auto negative = re(angles[b]) < 0;
      const Block angle = select(negative, -angles[b], angles[b]);
      const Block u = odds[b].high, sum = u + filled<V>(1);
      const Block large = reciprocal(sum + select(re(angle) < largest, V{}, filled<V>(kNaN)));
      odds[b] = {select(negative, u * large, large), select(negative, large, u * large)};
      product = {product.logarithm + angle, product.factor * sum};
      if (b % 8 == 7 || b == blocks - 1) product.normalise();
    }
    return product;
  }

  // What Π 2cosh θ over all lanes has too much, as a logarithm.
  double excess() const { return blocks * kWidth * kLog2; }

  // Π (low + high · g) of each lane. g_of(b) is block b of the change's g.
  template <class G>
  INLINE Block factors(const Odds* odds, G g_of) const {
    return product_of(blocks, [&](int64_t b) INLINE_LAMBDA {
      return plus_product(odds[b].low, odds[b].high, g_of(b));
    });
  }

  // Makes that change. Only the product of a lane must be 1 again, so its first unit takes it all.
  template <class G>
  INLINE void advance(Odds* odds, G g_of, Block product) const {
#pragma GCC unroll 4
    for (int64_t b = 1, end = blocks; b < end; ++b) odds[b].high = odds[b].high * g_of(b);
    const Block scale = reciprocal(product);
    odds[0] = {odds[0].low * scale, odds[0].high * g_of(0) * scale};
  }

  Space space;
  Patterns patterns;
  int64_t count, blocks;
  PatternTable<Block> angles;

 private:
  Units(Call& call, Array<const Value> kernel)
      : space(call),
        patterns(space),
        count(kernel.shape[1]),
        blocks(ceil_div(count, kWidth)),
        angles(patterns, blocks),
        middle_((space.local_size - 1) * space.sites),
        weights_((space.sites + 1) * blocks),
        visible_(space.sites + 1),
        visible_sums_(patterns.count()) {
    pack(call.input<Value>().data, &weights_[space.sites * blocks]);
    const auto bias = call.input<Value>();
    for (int site = 0; site < space.sites; ++site) {
      pack(&kernel[site * count], &weights_[site * blocks]);
      visible_[site] = {re(bias[site]), im(bias[site])};
      has_visible_ |= size_of(bias[site]) != 0;
    }
    angles.tabulate(weights_.data());
    for (int cluster = 0; cluster < patterns.clusters; ++cluster) {
      patterns.for_each_spin(cluster, [&](int pattern, int site, double spin) {
        visible_sums_[pattern] = visible_sums_[pattern] + narrowed<Wide>(visible_[site] * spin);
      });
    }
  }

  int middle_;
  bool has_visible_ = false;
  std::vector<Block> weights_, g_, gains_;
  std::vector<std::pair<Number, Number>> log_gains_;
  std::vector<Number> visible_;
  std::vector<Wide> visible_sums_;
};

// Calls use(g_for), where g_for(change, table) is the `g_of` of a change of that size, and
// table(shift) the row of g for one of its sites. One and two sites get loops of their own.
template <class Use>
INLINE auto with_g(int size, Use use) {
  if (size == 1) {
    return use([](Change change, auto table) INLINE_LAMBDA {
      return [g = table(change.shifts[0])](int64_t b) INLINE_LAMBDA { return g[b]; };
    });
  }
  if (size == 2) {
    return use([](Change change, auto table) INLINE_LAMBDA {
      const auto *g = table(change.shifts[0]), *h = table(change.shifts[1]);
      return [g, h](int64_t b) INLINE_LAMBDA { return g[b] * h[b]; };
    });
  }
  return use([](Change change, auto table) {
    return [change, table](int64_t b) {
      auto g = table(change.shifts[0])[b];
      for (int k = 1; k < change.size; ++k) g = g * table(change.shifts[k])[b];
      return g;
    };
  });
}

}  // namespace vmcshard
