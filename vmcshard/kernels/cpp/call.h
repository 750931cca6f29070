// One call from XLA: its arrays, its attributes, and the threads that may work on it.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace vmcshard {

namespace ffi = xla::ffi;

template <class T>
struct Array {
  T* data;
  ffi::Span<const int64_t> shape;

  T& operator[](int64_t index) const { return data[index]; }
};

// Scratch space that starts on a cache line, and is not initialised.
template <class T>
class Aligned {
 public:
  explicit Aligned(int64_t count) : lines_(new Line[ceil_div(count * sizeof(T), sizeof(Line))]) {}

  T& operator[](int64_t index) const { return reinterpret_cast<T*>(lines_.get())[index]; }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::unique_ptr<Line[]> lines_;
};

class Call {
 public:
  Call(ffi::ThreadPool pool, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
       ffi::Dictionary attributes)
      : pool_(pool), inputs_(inputs), outputs_(outputs), attributes_(attributes) {}

  // Arrays are taken in the order in which Python passed them.
  template <class T>
  Array<const T> input() {
    return typed<const T>(found(inputs_.get<ffi::AnyBuffer>(next_input_++)));
  }
  template <class T>
  Array<T> output() {
    return typed<T>(*found(outputs_.get<ffi::AnyBuffer>(next_output_++)));
  }

  bool has_input() const { return next_input_ < inputs_.size(); }
  ffi::DataType input_type() const {
    return found(inputs_.get<ffi::AnyBuffer>(next_input_)).element_type();
  }
  bool output_is_complex() const {
    const auto type = found(outputs_.get<ffi::AnyBuffer>(next_output_))->element_type();
    return type == ffi::C64 || type == ffi::C128;
  }
  int64_t integer(const char* name) const { return found(attributes_.get<int64_t>(name)); }

  // A grain that leaves every thread enough turns to end with the others.
  int64_t grain(int64_t count) const {
    return std::max<int64_t>(count / (64 * integer("threads")), 1);
  }

  // Calls work(scratch, i) for each i below `count`, on all threads that are free. Each makes its
  // own scratch, and takes `grain` indices at a time.
  template <class Make, class Work>
  void for_each(int64_t count, int64_t grain, Make make, Work work) {
    struct Shared {
      std::atomic<int64_t> next{0}, done{0};
      std::atomic<bool> failed{false};
    };
    const auto shared = std::make_shared<Shared>();
    // A thread that comes after the call has ended finds no index, and touches only `shared`.
    const auto take_part = [shared, count, grain, &make, &work] {
      int64_t first = shared->next.fetch_add(grain), taken = 0;
      if (first >= count) return;
      try {
        auto scratch = make();
        for (; first < count; first = shared->next.fetch_add(grain)) {
          for (int64_t i = first; i < std::min(first + grain, count); ++i) work(scratch, i);
          ++taken;
        }
      } catch (const std::bad_alloc&) {
        shared->failed = true;
        for (; first < count; first = shared->next.fetch_add(grain)) ++taken;
      }
      shared->done += taken;
    };
    const int64_t parts = ceil_div(count, grain);
    for (int64_t n = std::min({pool_.num_threads(), integer("threads"), parts}); n > 1; --n) {
      pool_.Schedule([take_part] { take_part(); });
    }
    take_part();
    while (shared->done < parts) std::this_thread::yield();
    if (shared->failed) throw std::bad_alloc();
  }

  // Calls work(i), which needs no scratch. Indices are handed out in order.
  template <class Work>
  void for_each(int64_t count, Work work) {
    for_each(count, 1, [] { return 0; }, [&](int, int64_t i) { work(i); });
  }

 private:
  template <class T>
  static T found(ffi::ErrorOr<T> value) {
    if (!value.has_value()) throw std::invalid_argument(value.error().message());
    return *value;
  }

  template <class T>
  static Array<T> typed(ffi::AnyBuffer buffer) {
    if (ffi::ByteWidth(buffer.element_type()) != sizeof(T)) {
      throw std::invalid_argument("an array has the wrong type");
    }
    return {static_cast<T*>(buffer.untyped_data()), buffer.dimensions()};
  }

  ffi::ThreadPool pool_;
  ffi::RemainingArgs inputs_;
  ffi::RemainingRets outputs_;
  ffi::Dictionary attributes_;
  size_t next_input_ = 0, next_output_ = 0;
};

}  // namespace vmcshard
