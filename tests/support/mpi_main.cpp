#include "support/mpi_main.hpp"

#include <gtest/gtest.h>

namespace weft::test {

const World& world() {
  static const World instance;
  return instance;
}

}  // namespace weft::test

int main(int argc, char** argv) {
  const weft::MpiSession session;
  if (weft::test::world().rank() != 0) GTEST_FLAG_SET(brief, true);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
