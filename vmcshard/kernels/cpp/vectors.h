// Vectors as wide as the processor's, real and complex. They are GCC's and Clang's own types,
// which compile for any processor.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__OPTIMIZE__)
#define INLINE_LAMBDA __attribute__((always_inline))
#else
#define INLINE_LAMBDA
#endif
#define INLINE inline INLINE_LAMBDA

namespace vmcshard {

#if defined(VECTOR_BYTES)
constexpr int kBytes = VECTOR_BYTES;  // so that any processor can test any width
#elif defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX2__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif

template <class T>
constexpr int kLanes = kBytes / sizeof(T);

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kBytes)));
};
template <class T>
using Vec = typename VectorOf<T>::type;
template <class V>
using Lane = std::decay_t<decltype(std::declval<V>()[0])>;
// Integers of the lanes' size, as a comparison gives them.
template <class V>
using Mask = decltype(V{} < V{});

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Of two numbers or two vectors. Unlike std::complex, it multiplies without a branch.
template <class X>
struct Complex {
  Complex() = default;
  INLINE Complex(X re, X im) : re(re), im(im) {}
  // GCC would copy the whole in pieces of 16 bytes, and a wider load of those stalls.
  INLINE Complex(const Complex& z) : re(z.re), im(z.im) {}
  INLINE Complex& operator=(const Complex& z) { return re = z.re, im = z.im, *this; }

  X re, im;
};
using Number = Complex<double>;
template <class X, bool kComplex>
using MaybeComplex = std::conditional_t<kComplex, Complex<X>, X>;

// clang-format off
template <class X> constexpr bool kIsComplex = false;
template <class X> constexpr bool kIsComplex<Complex<X>> = true;

template <class X> INLINE X re(X x) { return x; }
template <class X> INLINE X im(X) { return X{}; }
template <class X> INLINE X re(Complex<X> z) { return z.re; }
template <class X> INLINE X im(Complex<X> z) { return z.im; }
template <class X> INLINE X conj(X x) { return x; }
template <class X> INLINE Complex<X> conj(Complex<X> z) { return {z.re, -z.im}; }

template <class X> INLINE Complex<X> operator-(Complex<X> a) { return {-a.re, -a.im}; }
template <class X> INLINE Complex<X> operator+(Complex<X> a, X b) { return {a.re + b, a.im}; }
template <class X> INLINE Complex<X> operator*(Complex<X> a, X b) { return {a.re * b, a.im * b}; }
// clang-format on

template <class X>
INLINE Complex<X> operator+(Complex<X> a, Complex<X> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class X>
INLINE Complex<X> operator-(Complex<X> a, Complex<X> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class X>
INLINE Complex<X> operator*(Complex<X> a, Complex<X> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// a + b c, in the order that needs only fused multiply-adds.
template <class X>
INLINE X plus_product(X a, X b, X c) {
  return a + b * c;
}
template <class X>
INLINE Complex<X> plus_product(Complex<X> a, Complex<X> b, Complex<X> c) {
  return {a.re + b.re * c.re - b.im * c.im, a.im + b.re * c.im + b.im * c.re};
}

// `function` of real arguments, or of their real and their imaginary parts in turn.
template <class F, class X, class... More>
INLINE auto by_parts(F function, X x, More... more) {
  if constexpr (kIsComplex<X>) {
    using Part = decltype(function(x.re, more.re...));
    return Complex<Part>{function(x.re, more.re...), function(x.im, more.im...)};
  } else {
    return function(x, more...);
  }
}

template <class X>
INLINE auto abs2(X x) {
  if constexpr (kIsComplex<X>) {
    return x.re * x.re + x.im * x.im;
  } else {
    return x * x;
  }
}

// |Re x| + |Im x|, which tells the size of x and cannot overflow before it.
template <class X>
INLINE auto size_of(X x) {
  if constexpr (kIsComplex<X>) {
    return size_of(x.re) + size_of(x.im);
  } else {
    return x < 0 ? -x : x;
  }
}

template <class X>
INLINE X reciprocal(X x) {
  if constexpr (kIsComplex<X>) {
    return conj(x) * (1 / abs2(x));
  } else {
    return 1 / x;
  }
}

template <class M, class X>
INLINE X select(M mask, X yes, X no) {
  return by_parts([&](auto a, auto b) INLINE_LAMBDA { return mask ? a : b; }, yes, no);
}

// A real or complex vector with `value` in every lane.
template <class X>
INLINE X filled(double value) {
  if constexpr (kIsComplex<X>) {
    return {filled<decltype(X::re)>(value), decltype(X::re){}};
  } else {
    return Lane<X>(value) - X{};
  }
}

template <class X>
INLINE auto in_every_lane(X x) {
  return by_parts([](auto part) INLINE_LAMBDA { return part - Vec<decltype(part)>{}; }, x);
}

// z as a real or complex number of any precision.
template <class X>
INLINE X narrowed(Number z) {
  if constexpr (kIsComplex<X>) {
    return {decltype(X::re)(z.re), decltype(X::re)(z.im)};
  } else {
    return z.re;
  }
}

template <class X>
INLINE Number lane(const X& x, int index) {
  if constexpr (kIsComplex<X>) {
    return {x.re[index], x.im[index]};
  } else {
    return {x[index], 0};
  }
}

template <class X>
INLINE void set_lane(X& x, int index, Number value) {
  if constexpr (kIsComplex<X>) {
    x.re[index] = value.re, x.im[index] = value.im;
  } else {
    x[index] = value.re;
  }
}

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Overflow and underflow both stick in a product, so its end value shows them.
template <class X>
INLINE X in_range(X x, double most) {
  const auto size = size_of(x);
  using V = std::remove_const_t<decltype(size)>;
  return select((size < filled<V>(most)) & (size > filled<V>(1 / most)), x, filled<X>(kNaN));
}

}  // namespace vmcshard
