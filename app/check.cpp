#include <cstdio>
#include <nlohmann/json.hpp>

#include "app/command.hpp"
#include "comm/backend.hpp"
#include "core/log.hpp"
#include "kernels/gpu.hpp"
#include "kernels/self_check.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

// What one part of the check found, the same on every rank.
struct Findings {
  std::string text;
  Json json;
  std::string failure;  // empty if it passed
};

struct Allocation {
  const World& world;
  const Backend& backend;
};

Findings check_devices(const Allocation& job) {
  const DeviceInfo& mine = job.backend.device->info();
  const std::vector<std::string> devices = job.world.all().all_gather(mine.description);
  Findings findings{.json = Json::array()};
  for (int rank = 0; rank < job.world.size(); ++rank) {
    findings.text += fmt::format("{}: {}\n", job.world.name_of(rank), devices[rank]);
    findings.json.push_back(
        {{"rank", rank}, {"host", job.world.host_of(rank)}, {"device", mine.kind}, {"description", devices[rank]}});
  }
  return findings;
}

std::vector<DType> types_of_every_gpu(const World& world) {
  const bool is_old = std::ranges::any_of(probe_gpus().gpus, [](const Gpu& gpu) { return gpu.capability < 80; });
  if (world.all().any(is_old)) return {DType::f32, DType::f16};
  return {DType::f32, DType::bf16, DType::f16};
}

Findings check_kernels(const Allocation& job) {
  Findings findings{.json = Json::array()};
  if (job.backend.device->info().is_host) {
    findings.text = "kernels: not checked, since there is no GPU to compare with the CPU\n";
    return findings;
  }

  const std::unique_ptr<Device> cpu = open_cpu_device(job.backend.threads);
  std::string header = fmt::format("{:<34}", "difference from the CPU");
  std::vector<std::string> rows;
  for (const DType dtype : types_of_every_gpu(job.world)) {
    const std::vector<OpCheck> checks = check_ops(*job.backend.device, *cpu, dtype);
    header += fmt::format("{:>16}", name_of(dtype));
    for (size_t i = 0; i < checks.size(); ++i) {
      const std::vector<double> of_rank = job.world.all().all_gather(checks[i].disagreement);
      const auto rank = static_cast<int>(std::ranges::max_element(of_rank) - of_rank.begin());
      const OpCheck worst{checks[i].op, of_rank[rank], checks[i].allowance};
      if (rows.size() == i) rows.push_back(fmt::format("{:<34}", worst.op));
      rows[i] += fmt::format("{:>9.1e} {:>6}", worst.disagreement, worst.passed() ? "ok" : "FAILED");
      findings.json.push_back({{"op", worst.op},
                               {"type", name_of(dtype)},
                               {"difference", worst.disagreement},  // null if it is not finite
                               {"allowed", worst.allowance},
                               {"worst_rank", rank},
                               {"passed", worst.passed()}});
      if (worst.passed() || !findings.failure.empty()) continue;
      findings.failure = fmt::format(
          "'{}' in {} on {} differs from the CPU by {:.2g} of its range, and {:.2g} is allowed. Do not train on this "
          "GPU. If other GPUs fail alike, try another version of CUDA, and report it with this table.",
          worst.op, name_of(dtype), job.world.name_of(rank), worst.disagreement, worst.allowance);
    }
  }
  findings.text = header + '\n';
  for (const std::string& row : rows) findings.text += row + '\n';
  return findings;
}

struct Part {
  const char* name;                      // its key in the JSON
  Findings (*check)(const Allocation&);  // collective
};

constexpr std::array kParts{Part{"ranks", check_devices}, Part{"kernels", check_kernels}};

class CheckCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Check", Flags::Scope::job);
    flags.add_one_of("device", backend_.device, {"auto", "cpu", "cuda"}, "auto takes GPUs if every rank has one.");
    flags.add("json", json_, "Print one JSON object instead of tables.");
  }

  int run(const Job& job) override {
    log::use_standard_error();
    backend_.timeout_seconds = job.heartbeat_timeout;
    const Mesh mesh(job.world, "node");
    const Backend backend = open_backend(mesh, backend_);
    const auto print = [&](const std::string& text) {
      if (!job.world.is_root()) return;
      std::fputs(text.c_str(), stdout);
      std::fflush(stdout);
    };

    Json report;
    std::string failure;
    for (const Part& part : kParts) {
      const Findings findings = part.check({job.world, backend});
      if (!json_) print(findings.text + '\n');
      report[part.name] = findings.json;
      if (failure.empty()) failure = findings.failure;
    }
    report["passed"] = failure.empty();
    if (json_) print(report.dump() + '\n');
    if (!failure.empty()) throw SharedError(failure, false);
    if (!json_) print("No check failed.\n");
    return 0;
  }

 private:
  BackendOptions backend_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_check_command() {
  return std::make_unique<CheckCommand>();
}

}  // namespace weft
