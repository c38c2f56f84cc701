// guard_bench PARAMETERS THREADS: the seconds that checksums add to Adam's pass over a model that computes in bf16.
// Passes with and without them take turns, so that a slow spell of the machine hits both alike.

#include <algorithm>
#include <string>
#include <vector>

#include "core/activity.hpp"
#include "kernels/arena.hpp"

int main(int argc, char** argv) {
  using namespace weft;
  if (argc != 3) {
    fmt::print(stderr, "usage: guard_bench PARAMETERS THREADS\n");
    return 2;
  }
  const std::unique_ptr<Device> cpu = open_cpu_device(std::stoi(argv[2]));
  Arena arena(*cpu);
  const auto zeros = [&](DType dtype, int64_t rows, int64_t cols) {
    const Tensor array = arena.take(Use::optimizer, dtype, rows, cols);
    cpu->zero(array.flat({0, array.size()}));
    return array;
  };
  const auto array = [&](DType dtype) { return zeros(dtype, 1, std::stoll(argv[1])); };
  const AdamState state{array(DType::f32), array(DType::f32), array(DType::f32), array(DType::bf16)};
  const Tensor gradient = array(DType::f32);
  std::fill_n(gradient.as<float>(), gradient.size(), 0.5F);
  const Tensor sums = zeros(DType::i64, StateChecksums::kArrays, 2);

  const auto seconds_with = [&](Tensor checksums) {
    AdamStep step;
    step.step_size = 1e-4F;
    step.checksums.sums = checksums;
    const Stopwatch watch;
    cpu->adam(state, gradient, step);
    return watch.seconds();
  };
  std::vector<double> extra(31);
  for (double& seconds : extra) {
    seconds = seconds_with(sums);
    seconds -= seconds_with({});
  }
  std::ranges::sort(extra);
  fmt::print("checksums add {:.6f} s\n", extra[extra.size() / 2]);
}
