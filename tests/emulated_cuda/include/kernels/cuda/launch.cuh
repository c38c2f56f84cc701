#pragma once

#include <tuple>
#include <type_traits>

#include "emulated_cuda/builtins.hpp"
#include "kernels/cuda/check.hpp"

// The emulator's twin of kernels/cuda/launch.cuh.
namespace weft {

template <class... Params, class... Args>
void launch_named(const char* call, void (*kernel)(Params...), const LaunchShape& shape, const LaunchOn& on,
                  const Args&... args) {
  static_assert((std::is_trivially_copy_constructible_v<Params> && ...), "kernel parameters are copied as bytes");
  const auto* identity = reinterpret_cast<const void*>(kernel);
  if (!prepare_launch(identity, shape)) return;
  [[maybe_unused]] const auto check = []<class T>([[maybe_unused]] const T& argument) {
    if constexpr (std::is_pointer_v<T>) emulated::check_kernel_pointer(argument);
  };
  (check(args), ...);
  emulated::launch_grid(call, identity, shape, on,
                        [kernel, values = std::tuple<Params...>(args...)] { std::apply(kernel, values); });
  check_cuda(cudaGetLastError(), "launching a kernel");
}

inline std::byte* dynamic_shared() {
  return emulated::place.dynamic_shared;
}

}  // namespace weft

// The text of the call gives the kernel its name in the trace.
#define launch(...) launch_named(#__VA_ARGS__, __VA_ARGS__)
