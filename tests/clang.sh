# shellcheck shell=bash
# For the scripts that need clang and its sanitizers. On Debian: clang-22, libclang-rt-22-dev, libomp-22-dev and llvm-22.

clang_cxx=${CXX:-$(command -v clang++-22 || echo clang++)}

# build_with_clang PRESET [TARGET...]
build_with_clang() {
  local preset=$1
  shift
  if [[ ! -e build-$preset/build.ninja ]]; then
    CC=${CC:-$(command -v clang-22 || echo clang)} CXX=$clang_cxx cmake --preset "$preset"
  fi
  cmake --build --preset "$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}"
}
