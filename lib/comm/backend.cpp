#include "comm/backend.hpp"

#include "comm/cores.hpp"

namespace weft {

Backend open_backend(const Mesh& mesh, const BackendOptions& options) {
  Backend backend;
  const int available = default_threads(mesh.world());
  backend.threads = options.threads > 0 ? options.threads : available;
  mesh.world().together([&] {
    if (options.device == "cuda") throw InputError("--device cuda: this build has no CUDA back end. Use --device cpu.");
    backend.device = open_cpu_device(backend.threads);
  });
  backend.collectives = open_mpi_collectives(mesh);
  return backend;
}

}  // namespace weft
