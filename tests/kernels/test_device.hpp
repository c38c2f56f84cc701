#pragma once

#include <memory>
#include <string>

#include "kernels/device.hpp"

namespace weft::test {

struct TestDevice {
  std::unique_ptr<Device> device;  // null to skip the suite
  std::string skip_reason;
};

// Each program that links the op suite defines this. It is called once, before the first test.
TestDevice open_test_device();

}  // namespace weft::test
