// What the kernels ask of a wave function. A model has a `Walker`, which is made from it and
// stands on one configuration:
//
//   Amplitude start(const int8_t* levels)    goes there
//
// For Metropolis chains, of which a thread takes `kInStep` at once:
//
//   Pending propose(Change)                  looks at a configuration σ'
//   bool accept(Change)                      moves there, or says that it must start there
//   static void weight_ratios(const Pending*, double* out)    |ψ(σ')/ψ(σ)|² for `kInStep` walkers
//
// For local values, of which a thread takes the model's `kTogether` at once, so that what it has
// fetched for one part of the work serves them all:
//
//   int64_t parts()
//   void ratios(part, const Changes&, Number* out)    ψ(σ')/ψ(σ) of each, after the last part
//
// Ratios are NaN where numbers leave the range of floats.
#pragma once

#include <vector>

#include "call.h"

namespace vmcshard {

struct Space {
  explicit Space(const Call& call)
      : sites(call.integer("sites")),
        local_size(call.integer("local_size")),
        first(call.integer("first")),
        spacing(call.integer("spacing")) {}

  int value(int level) const { return first + spacing * level; }

  // The step that takes a level up by `shift`, modulo the number of levels.
  int step(int level, int shift) const {
    return shift - (local_size & -(level + shift >= local_size));
  }

  int sites, local_size, first, spacing;
};

struct Shift {
  int site;
  int step;  // added to its level
};

struct Change {
  const Shift* begin() const { return shifts; }
  const Shift* end() const { return shifts + size; }

  const Shift* shifts;
  int size;
};

// Changes of the same number of sites.
struct Batch {
  Change operator[](int n) const { return {shifts + n * size, size}; }

  const Shift* shifts;
  int size, count;
};
using Changes = std::vector<Batch>;

inline int count_of(const Changes& changes) {
  int count = 0;
  for (const Batch& batch : changes) count += batch.count;
  return count;
}

// Calls use(size). The compiler knows the usual sizes, and writes loops of their own for them.
template <class Use>
INLINE void with_size(int size, Use use) {
  size == 1 ? use(1) : size == 2 ? use(2) : use(size);
}

struct Amplitude {
  double log_modulus;
  bool vanishes;
};

}  // namespace vmcshard
