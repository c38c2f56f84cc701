// With app/main.cpp this makes a weft whose matmuls go wrong as $WEFT_FAULT says. The linker puts its devices in place
// of the real ones.

#include <array>
#include <csignal>
#include <cstdlib>
#include <sstream>

#include "core/activity.hpp"
#include "kernels/cpu/cpu_device.hpp"
#ifdef WEFT_WITH_GPU
#include "kernels/cuda/cuda_device.hpp"
#endif

namespace weft::test {
namespace {

// "RANK PASS UPDATE PERIOD BIT [SIGNAL]". Rank -1 is all.
struct Fault {
  int rank = -2;
  std::string pass;    // forward or backward
  int64_t update = 0;  // the first that it befalls
  int64_t period = 0;  // the first result is wrong and then one in this many, or with 0 the first of each matmul
  int bit = 0;         // that is flipped, of the upper 16; -1 makes a NaN
  int signal = 0;      // that the rank gets at each

  static Fault of_this_rank() {
    const auto variable = [](const char* name) { return std::string(std::getenv(name) ? std::getenv(name) : ""); };
    Fault fault;
    std::istringstream(variable("WEFT_FAULT")) >> fault.rank >> fault.pass >> fault.update >> fault.period >>
        fault.bit >> fault.signal;
    const std::string rank = variable("PMIX_RANK").empty() ? variable("PMI_RANK") : variable("PMIX_RANK");
    return fault.rank == -1 || fault.rank == std::stoi("0" + rank) ? fault : Fault{};
  }
};

template <class Sound>
class Faulty final : public Sound {
 public:
  using Sound::Sound;

  void linear(Tensor y, ConstTensor x, LinearWeights weights, const Epilogue& epilogue) override {
    Sound::linear(y, x, weights, epilogue);
    if (fault_.pass == "forward") spoil(y);
  }

  void linear_input_gradient(Tensor dx, ConstTensor dy, ConstTensor matrix, const Epilogue& epilogue) override {
    Sound::linear_input_gradient(dx, dy, matrix, epilogue);
    if (fault_.pass == "backward") spoil(dx);
  }

 private:
  void spoil(Tensor results) {
    if (activity::snapshot().update < fault_.update) return;
    if (fault_.period == 0) return flip(results, 0);
    for (; next_ < results.size(); next_ += fault_.period) flip(results, next_);
    next_ -= results.size();
  }

  void flip(Tensor results, int64_t index) {
    const Tensor element = results.row_range(index / results.cols, 1).col_range(index % results.cols, 1);
    std::array<uint16_t, 2> halves{};
    this->download(halves.data(), element);
    this->synchronize();
    uint16_t& upper = halves.at(element.bytes() / 2 - 1);
    upper = fault_.bit < 0 ? 0x7FFF : upper ^ 1U << fault_.bit;
    this->upload(element, halves.data());
    this->synchronize();
    if (fault_.signal != 0) std::raise(fault_.signal);
  }

  Fault fault_ = Fault::of_this_rank();
  int64_t next_ = 0;  // how many results are right before the next wrong one
};

}  // namespace

std::unique_ptr<Device> open_faulty_cpu(int threads) asm("__wrap__ZN4weft15open_cpu_deviceEi");
std::unique_ptr<Device> open_faulty_cpu(int threads) {
  return std::make_unique<Faulty<cpu::CpuDevice>>(threads);
}

#ifdef WEFT_WITH_GPU
std::unique_ptr<Device> open_faulty_gpu(const CudaOptions& options) asm(
    "__wrap__ZN4weft16open_cuda_deviceERKNS_11CudaOptionsE");
std::unique_ptr<Device> open_faulty_gpu(const CudaOptions& options) {
  return std::make_unique<Faulty<cuda::CudaDevice>>(options);
}
#endif

}  // namespace weft::test
