// O_loc(σ) = Σ_σ' ⟨σ|O|σ'⟩ ψ(σ')/ψ(σ).
#pragma once

#include "matrix_elements.h"

namespace vmcshard {

template <class Model>
void local_values(Call& call, const Model& model) {
  constexpr int kWidth = kLanes<double>;
  const int64_t sites = model.space.sites;
  const auto configurations = call.input<int8_t>();
  const auto values = call.output<Number>();
  const auto vanishes = call.output<bool>();
  const Tables tables(call);

  struct Scratch {
    std::vector<Neighbours<Model>> together;
    Configurations at;
    OperatorRows rows;
  };
  const auto make = [&] {
    return Scratch{std::vector<Neighbours<Model>>(Model::kTogether, {model, tables.buckets}),
                   Configurations(tables), OperatorRows(tables)};
  };
  const int64_t samples = configurations.shape[0], tiles = ceil_div(samples, kWidth);
  call.for_each(tiles, call.grain(tiles), make, [&](Scratch& scratch, int64_t tile) {
    auto& [together, at, rows] = scratch;
    const int64_t first = tile * kWidth, count = std::min<int64_t>(kWidth, samples - first);
    at.read(&configurations[first * sites], count);
    rows.evaluate(tables, at);
    for (int n = 0; n < count; ++n) {
      if (n % Model::kTogether == 0) {
        const int size = std::min<int>(Model::kTogether, count - n);
        for (int k = 0; k < size; ++k) {
          together[k].start(&configurations[(first + n + k) * sites], rows.is_present(n + k));
        }
        Neighbours<Model>::find_ratios(together.data(), size);
      }
      const Neighbours<Model>& neighbours = together[n % Model::kTogether];
      vanishes[first + n] = neighbours.amplitude.vanishes;
      Number sum = lane(rows.diagonal, n);
      for (int m = 0; m < neighbours.count; ++m) {
        const Number element = lane(rows.elements[neighbours.numbers[m]], n),
                     ratio = neighbours.ratios[m];
        sum = sum + (tables.is_real ? ratio * element.re : ratio * element);
      }
      values[first + n] = sum;
    }
  });
}

}  // namespace vmcshard
