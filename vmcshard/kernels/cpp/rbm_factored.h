// The Jacobian of a plain RBM by its factors: a row is (σ, 1) ⊗ (t, 1), with t = tanh θ.
#pragma once

#include "rbm_units.h"

namespace vmcshard {

// Samples that pass through the tables of patterns together.
template <class Hidden>
struct Tile {
  static constexpr int64_t kSamples = 128;

  explicit Tile(const Hidden& units)
      : units(units), patterns(kSamples * units.patterns.clusters), rows(kSamples * units.blocks) {}

  void load(Array<const int8_t> levels, int64_t number) {
    first = number * kSamples, count = std::min(kSamples, levels.shape[0] - first);
    for (int64_t n = 0; n < count; ++n) {
      units.patterns.encode(&levels[(first + n) * levels.shape[1]], patterns_of(n));
    }
  }
  void find_angles() { units.angles.look_up(patterns.data(), count, rows.data()); }
  Pattern* patterns_of(int64_t n) { return &patterns[n * units.patterns.clusters]; }
  typename Hidden::Block* row(int64_t n) { return &rows[n * units.blocks]; }

  const Hidden& units;
  int64_t first = 0, count = 0;
  std::vector<Pattern> patterns;
  std::vector<typename Hidden::Block> rows;
};

template <class Hidden>
void slopes(Call& call, const Hidden& units) {
  using Block = typename Hidden::Block;
  const auto levels = call.input<int8_t>();
  const auto out = call.output<typename Hidden::Value>();
  const auto one = filled<typename Hidden::V>(1);

  struct Scratch {
    Tile<Hidden> tile;
    std::vector<typename Hidden::Odds> odds;
  };
  const auto make = [&] { return Scratch{Tile(units), decltype(Scratch::odds)(units.blocks)}; };
  const int64_t tiles = ceil_div(levels.shape[0], Tile<Hidden>::kSamples);
  call.for_each(tiles, 1, make, [&](Scratch& scratch, int64_t number) {
    auto& [tile, odds] = scratch;
    tile.load(levels, number), tile.find_angles();
    for (int64_t n = 0; n < tile.count; ++n) {
      Block* row = tile.row(n);
      units.exponentiate(row, odds.data(), units.blocks);
      for (int64_t b = 0; b < units.blocks; ++b) {
        const Block size = (-odds[b].high + one) * reciprocal(odds[b].high + one);
        row[b] = select(re(row[b]) < 0, -size, size);
      }
      units.unpack(row, &out[(tile.first + n) * units.count]);
    }
  });
}

// Row n of J times the weights of the `units`, whose angles the tile holds.
template <class Hidden>
INLINE auto image_of(Tile<Hidden>& tile, int64_t n, const typename Hidden::Value* t) {
  const auto* angles = tile.row(n);
  typename Hidden::Block lanes{}, other{};  // in turn, so that neither waits
  tile.units.for_each_block(t, [&](int64_t b, auto slope) INLINE_LAMBDA {
    other = std::exchange(lanes, plus_product(other, angles[b], slope));
  });
  lanes = lanes + other;
  return narrowed<typename Hidden::Wide>(reduce(lanes, kSum)) +
         tile.units.visible_of(tile.patterns_of(n));
}

// J v, where the `units` hold v.
template <class Hidden>
void apply(Call& call, const Hidden& units) {
  const auto levels = call.input<int8_t>();
  const auto slopes = call.input<typename Hidden::Value>();
  const auto out = call.output<typename Hidden::Wide>();
  const int64_t tiles = ceil_div(levels.shape[0], Tile<Hidden>::kSamples);
  call.for_each(
      tiles, 1, [&] { return Tile(units); },
      [&](Tile<Hidden>& tile, int64_t number) {
        tile.load(levels, number), tile.find_angles();
        for (int64_t n = 0; n < tile.count; ++n) {
          out[tile.first + n] = image_of(tile, n, &slopes[(tile.first + n) * units.count]);
        }
      });
}

// J† u, with u_n = weight_of(tile, n, t_n), as one matrix for each part of the samples. It has a
// row for each site and a last one for the hidden bias, and likewise a last column for the visible
// bias. The parts are fixed, so the rounding does not depend on which thread takes which.
template <class Hidden, class WeightOf>
void adjoint(Call& call, const Hidden& units, Array<const int8_t> levels,
             Array<const typename Hidden::Value> slopes, bool needs_angles, WeightOf weight_of) {
  using Block = typename Hidden::Block;
  using Value = typename Hidden::Value;
  using Wide = typename Hidden::Wide;
  // Sums over more tiles than this would lose digits in single precision.
  constexpr int64_t kTilesASum = 32;
  const auto out = call.output<Wide>();
  const Patterns& patterns = units.patterns;
  const int64_t parts = out.shape[0], rows = out.shape[1], columns = out.shape[2];
  const int64_t tiles = ceil_div(levels.shape[0], Tile<Hidden>::kSamples);

  call.for_each(parts, [&](int64_t part) {
    Tile tile(units);
    PatternTable<Block> table(patterns, units.blocks);
    table.clear();
    std::vector<Wide> visible(patterns.count());
    Wide* const sums = &out[part * rows * columns];
    std::fill_n(sums, rows * columns, Wide{});
    const int64_t end = tiles * (part + 1) / parts;
    for (int64_t number = tiles * part / parts; number < end; ++number) {
      tile.load(levels, number);
      if (needs_angles) tile.find_angles();
      Wide weights[tile.kSamples];
      for (int64_t n = 0; n < tile.count; ++n) {
        weights[n] = weight_of(tile, n, &slopes[(tile.first + n) * units.count]);
      }
      for (int64_t n = 0; n < tile.count; ++n) {
        const Wide u = weights[n];
        const Block factor = in_every_lane(narrowed<Value>({re(u), im(u)}));
        Block* row = tile.row(n);
        units.for_each_block(&slopes[(tile.first + n) * units.count],
                             [&](int64_t b, Block t) INLINE_LAMBDA { row[b] = conj(t) * factor; });
        const Pattern* own = tile.patterns_of(n);
        for (int c = 0; c < patterns.clusters; ++c)
          visible[own[c].number()] = visible[own[c].number()] + u;
      }
      table.add_up(tile.patterns.data(), tile.count, tile.rows.data());
      if ((end - 1 - number) % kTilesASum) continue;
      std::vector<Block> found(rows * units.blocks);
      std::vector<Value> row(units.count);
      table.untabulate(found.data());
      if (number + 1 < end) table.clear();
      for (int64_t site = 0; site < rows; ++site) {
        units.unpack(&found[site * units.blocks], row.data());
        Wide* into = sums + site * columns;
        for (Value entry : row) *into = *into + narrowed<Wide>({re(entry), im(entry)}), ++into;
      }
    }
    for (int cluster = 0; cluster < patterns.clusters; ++cluster) {
      patterns.for_each_spin(cluster, [&](int pattern, int site, double spin) {
        Wide& sum = sums[(site + 1) * columns - 1];
        sum = sum + visible[pattern] * spin;
      });
    }
  });
}

// J† u. Of the `units`, only the shape counts.
template <class Hidden>
void adjoint(Call& call, const Hidden& units) {
  const auto levels = call.input<int8_t>();
  const auto slopes = call.input<typename Hidden::Value>();
  const auto u = call.input<typename Hidden::Wide>();
  adjoint(call, units, levels, slopes, false,
          [&](auto& tile, int64_t n, auto) { return u[tile.first + n]; });
}

// J† w (J v − offset) in one pass over the samples, where the `units` hold v.
template <class Hidden>
void normal_product(Call& call, const Hidden& units) {
  const auto levels = call.input<int8_t>();
  const auto slopes = call.input<typename Hidden::Value>();
  const auto weights = call.input<double>();
  const auto offset = call.input<typename Hidden::Wide>()[0];
  adjoint(call, units, levels, slopes, true,
          [&](auto& tile, int64_t n, const auto* t)
              INLINE_LAMBDA { return (image_of(tile, n, t) - offset) * weights[tile.first + n]; });
}

}  // namespace vmcshard
