#pragma once

#include <memory>
#include <string>

#include "comm/collectives.hpp"

namespace weft {

struct BackendOptions {
  std::string device = "auto";  // auto, cpu or cuda
  DType dtype = DType::f32;
  int threads = 0;               // on each rank; 0 takes the cores that the rank really has
  double timeout_seconds = 300;  // the longest that a device may make no progress; 0 is for ever
};

// The device that this rank computes on, and the transport that suits it.
struct Backend {
  int threads = 1;
  std::unique_ptr<Device> device;
  std::unique_ptr<Collectives> collectives;
};

// Collective. All ranks get the same kind of device, or the same error.
Backend open_backend(const Mesh& mesh, const BackendOptions& options);

}  // namespace weft
