#include "kernels/cuda/checksum.cuh"
#include "kernels/cuda/cuda_device.hpp"

namespace weft::cuda {
namespace {

template <class T>
__global__ void sum_words(uint64_t* sum, const T* x, int64_t size, int64_t position) {
  constexpr int N = kPackSize<T>;
  uint64_t terms[1] = {};
  for_each_strided_pack<N>(size, [&](int64_t first, int count) {
    terms[0] += checksum_of(load_pack<N>(x + first, count), position + first, N);
  });
  add_checksums(sum, terms);
}

}  // namespace

void CudaDevice::checksum(Tensor sum, ConstTensor x, int64_t first) {
  if (x.empty()) return;
  const int64_t words = x.dtype == DType::i64 ? 2 : 1;
  with_state_type(size_of(x.dtype) == 2 ? DType::bf16 : DType::f32, [&]<class T>(T) {
    launch(sum_words<T>, checksum_grid(words * x.size(), kPackSize<T>, properties().multiProcessorCount),
           {stream(), {x}, {sum}}, sum.as<uint64_t>(), x.as<T>(), words * x.size(), words * first);
  });
}

}  // namespace weft::cuda
