// The one entry point. An attribute names the kernel, and the first array's type its precision.

#include "jastrow_rates.h"
#include "local_values.h"
#include "metropolis.h"
#include "pair_jacobian.h"
#include "pair_product.h"
#include "pfaffian.h"
#include "rbm_connected.h"
#include "rbm_factored.h"
#include "rbm_gram.h"
#include "rbm_jacobian.h"
#include "rbm_plain.h"
#include "whitening.h"

namespace vmcshard {
namespace {

// As in models/compiled.py.
enum class Family { kRBM, kPairProduct, kPfaffian };

template <class Model>
void run_paired(std::string_view kernel, Call& call) {
  const Model model(call);
  if (kernel == "sweeps") return Sweeps(call, model.space).run(call, model);
  if (kernel == "amplitudes") return log_amplitudes(call, model);
  if (kernel == "gradients") return pair_gradients(call, model);
  if (kernel == "local") return local_values(call, model);
  if (kernel == "interval") return walk_with_model(call, model);
  connected_ratios(call, model, EnvelopeRider(call, GradientRider(call, model)));
}

template <class T, bool kComplex>
void run_as(std::string_view kernel, Call& call) {
  using Hidden = Units<T, kComplex>;
  using Columns = Column<T, kComplex>;
  if (kernel == "gram") return gram<Columns>(call);
  if (kernel == "factorise") return factorise<Columns>(call);
  if (kernel == "substitute") return substitute<Columns>(call);
  if (kernel == "metric_blocks") return metric_blocks<Columns>(call);
  if (kernel == "factorise_blocks") return factorise_blocks<Columns>(call);
  if (kernel == "whiten_rows") return whiten_rows<Columns>(call);
  if (kernel == "whiten_vector") return whiten_vector<Columns>(call);
  if (kernel == "rbm_gram") return rbm_gram<Columns>(call);
  const auto family = Family(call.integer("family"));
  if (family == Family::kPairProduct) return run_paired<PairProduct<T>>(kernel, call);
  if (family == Family::kPfaffian) return run_paired<Pfaffian<T>>(kernel, call);
  if (kernel == "sweeps" && call.integer("screened")) {
    const PlainRBM<Units<double, kComplex>> exact(call);
    const PlainRBM<Units<float, kComplex>> coarse(call);
    return Sweeps(call, exact.space).run_screened(call, coarse, exact);
  }
  if (kernel == "sweeps") {
    const auto run = [&](const auto& model) { Sweeps(call, model.space).run(call, model); };
    return call.integer("projected") ? run(ProjectedRBM<Hidden>(call))
                                     : run(PlainRBM<Hidden>(call));
  }
  if (kernel == "amplitudes") return log_amplitudes(call, ProjectedRBM<Hidden>(call));
  if (kernel == "connected" || kernel == "local" || kernel == "interval") {
    const auto run = [&](const auto& model, auto rider) {
      if (kernel == "interval") return walk_with_model(call, model);
      kernel == "local" ? local_values(call, model) : connected_ratios(call, model, rider());
    };
    const auto none = [] { return NoRider(); };
    if (!call.integer("projected")) return run(PlainRBM<Hidden>(call), none);
    return run(ConnectedRBM<Hidden>(call), [&] { return EnvelopeRider(call, none()); });
  }
  const Hidden units(call);
  if (kernel == "slopes") return slopes(call, units);
  if (kernel == "apply") return apply(call, units);
  if (kernel == "adjoint") return adjoint(call, units);
  if (kernel == "normal") return normal_product(call, units);
  if (kernel != "gradients") throw std::invalid_argument("no kernel has that name");
  if (call.output_is_complex()) return summed_gradients<Hidden, true>(call, units);
  summed_gradients<Hidden, kComplex>(call, units);
}

void run(std::string_view kernel, Call& call) {
  if (kernel == "jastrow_interval") return walk_with_jastrow(call);
  switch (call.input_type()) {
    case ffi::F32:
      return run_as<float, false>(kernel, call);
    case ffi::F64:
      return run_as<double, false>(kernel, call);
    case ffi::C64:
      return run_as<float, true>(kernel, call);
    case ffi::C128:
      return run_as<double, true>(kernel, call);
    default:
      throw std::invalid_argument("the first array holds no floats");
  }
}

ffi::Error handle(ffi::ThreadPool pool, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                  ffi::Dictionary attributes) {
  try {
    Call call(pool, inputs, outputs, attributes);
    run(attributes.get<std::string_view>("kernel").value(), call);
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "Out of memory in a compiled kernel"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
  return ffi::Error::Success();
}

}  // namespace
}  // namespace vmcshard

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    vmcshard_kernel, vmcshard::handle,
    xla::ffi::Ffi::Bind().Ctx<xla::ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());

extern "C" uint32_t vmcshard_source_checksum() { return SOURCE_CHECKSUM; }

// The widest vectors that this processor and its operating system can run.
extern "C" int vmcshard_vector_bytes() {
#if defined(__x86_64__)
  const auto avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    return 64;
  }
  if (avx2) return 32;
#endif
  return 16;
}

#pragma GCC visibility pop
