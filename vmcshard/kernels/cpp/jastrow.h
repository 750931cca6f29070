// A factor exp(½ σ v σ), as models/rbm/shells.py has it. It is the same in all terms of a
// projection, and so stands outside their sum.
#pragma once

#include <cmath>
#include <vector>

#include "walker.h"

namespace vmcshard {

class Jastrow {
 public:
  // v has the shape (sites, sites), and is empty where there is no such factor.
  Jastrow(Array<const double> v, const Space& space) : v_(v), space_(space), fields_(v.shape[0]) {}

  explicit operator bool() const { return !fields_.empty(); }

  // Returns its logarithm.
  double start(const int8_t* levels) {
    std::fill(fields_.begin(), fields_.end(), 0);
    for (int site = 0; site < space_.sites; ++site) add(site, space_.value(levels[site]));
    double sum = 0;
    for (int site = 0; site < space_.sites; ++site) {
      sum += fields_[site] * space_.value(levels[site]);
    }
    return sum / 2;
  }

  double log_ratio(Change change) const {
    double sum = 0;
    for (Shift own : change) {
      double field = fields_[own.site];
      for (Shift other : change) field += row(own.site)[other.site] * jump(other) / 2;
      sum += field * jump(own);
    }
    return sum;
  }

  void accept(Change change) {
    for (Shift shift : change) add(shift.site, jump(shift));
  }

 private:
  const double* row(int64_t site) const { return &v_[site * space_.sites]; }
  double jump(Shift shift) const { return space_.spacing * shift.step; }

  void add(int site, double spin) {
    const double* __restrict from = row(site);
    double* __restrict fields = fields_.data();
    for (int n = 0, end = space_.sites; n < end; ++n) fields[n] += spin * from[n];
  }

  Array<const double> v_;
  Space space_;
  std::vector<double> fields_;  // v σ
};

}  // namespace vmcshard
