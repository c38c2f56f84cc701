// NVIDIA's real libraries, as far as they work with no GPU.
#include <cublasLt.h>

#include <fstream>
#include <sstream>

#include "kernels/cuda/lazy/library.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::string mapped_files() {
  return (std::ostringstream() << std::ifstream("/proc/self/maps").rdbuf()).str();
}

TEST(LazyLibrary, IsLoadedByItsFirstCallAndHasEveryFunction) {
  EXPECT_THAT(mapped_files(),
              AllOf(Not(HasSubstr("libcublas")), Not(HasSubstr("libnccl")), Not(HasSubstr("libcudnn"))));
  cublasLtMatrixLayout_t layout = nullptr;
  ASSERT_EQ(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 3, 5, 4), CUBLAS_STATUS_SUCCESS);
  EXPECT_THAT(mapped_files(), HasSubstr("libcublasLt"));
  EXPECT_EQ(cublasLtMatrixLayoutDestroy(layout), CUBLAS_STATUS_SUCCESS);
  EXPECT_GT(lazy::check_all(), 0);
}

TEST(LazyLibrary, NamesWhatIsMissing) {
  EXPECT_THAT([] { lazy::Library("libabsent.so.1", "/").find("f"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("libabsent.so.1"), HasSubstr("LD_LIBRARY_PATH"))));
  EXPECT_THAT([] { lazy::Library("libm.so.6", "/").find("absent"); }, ThrowsMessage<Error>(HasSubstr("lacks absent")));
}

}  // namespace
}  // namespace weft
