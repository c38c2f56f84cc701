#include "check/start_check.hpp"

#include <cstdlib>
#include <map>

#include "check/collective_trial.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "kernels/gpu.hpp"
#include "kernels/self_check.hpp"
#include "shard/axis_exchange.hpp"

namespace weft {
namespace {

using Call = CollectiveKind::Call;

// In elements. NCCL takes other protocols for short messages than for long ones, so these are as long as a slow link
// allows in a second.
constexpr int64_t kLargestUnit = 1 << 21;
constexpr int64_t kLargestSegment = 1 << 19;

bool is_turned_off() {
  const char* variable = std::getenv("WEFT_START_CHECK");
  const std::string_view setting = variable != nullptr ? variable : "1";
  if (setting != "0" && setting != "1") {
    throw InputError("WEFT_START_CHECK is '{}'. Set it to 0 to train on GPUs unchecked, or leave it unset.", setting);
  }
  return setting == "0";
}

// A trial holds up to four arrays of its size, and must fit where the run will keep one.
int64_t trial_size(int64_t of_run, int64_t most, int64_t multiple) {
  return round_up(std::min(of_run / 4, most), multiple);
}

// Collective. The first rank's fault, with that rank and its GPU. Empty if no rank has one.
std::string first_fault(const World& world, const Device& gpu, const std::string& mine) {
  const int first = world.all().first_rank_with(!mine.empty());
  if (first == world.size()) return "";
  const int64_t count = world.all().reduced(int64_t{mine.empty() ? 0 : 1}, Communicator::Op::sum);
  const std::string others = count > 1 ? fmt::format(" ({} of the {} ranks found a fault)", count, world.size()) : "";
  return world.all().broadcast(fmt::format("{}, {}: {}{}", world.name_of(world.rank()), identity_of(gpu), mine, others),
                               first);
}

std::string fault_of(const OpCheck& check, DType dtype) {
  if (check.passed()) return "";
  if (!check.error.empty())
    return fmt::format("the op '{}' in {} failed with \"{}\"", check.op, name_of(dtype), check.error);
  return fmt::format("the op '{}' in {} differs from the CPU's by {:.2g} of its range, and {:.2g} is allowed", check.op,
                     name_of(dtype), check.disagreement, check.allowance);
}

// Collective. Returns the number of cases.
int64_t prove_ops(const OpShapes& shapes, const World& world, Device& gpu, Device& cpu) {
  std::vector<std::string> dropped;
  std::string cured;
  for (;;) {
    const std::vector<OpCheck> checks = check_ops(gpu, cpu, shapes);
    const OpCheck& last = checks.back();
    const std::string fault = first_fault(world, gpu, fault_of(last, shapes.dtype));
    if (fault.empty()) {
      if (!cured.empty())
        log::warn("{}. It is right without {}, so all ranks take that slower path.", cured, join(dropped, " and "));
      return std::ssize(checks);
    }
    const bool may_be_cured = !world.all().any(!last.passed() && !last.has_fast_path);
    const std::string path = may_be_cured ? gpu.drop_fast_path() : "";
    if (path.empty()) {
      throw SharedError(fault +
                            ". Nothing was trained. Leave this GPU out; if others fail alike, try another version of "
                            "CUDA, and report it with the output of `weft check`.",
                        false);
    }
    dropped.push_back(path);
    if (cured.empty()) cured = fault;
  }
}

// Runs collectives on the GPU and then by MPI on the host, and keeps the first difference. A rank that has found one
// goes on, since the others wait for it.
class CollectiveCheck {
 public:
  CollectiveCheck(const Slicing& slicing, const Mesh& mesh, const Backend& backend, Device& cpu)
      : slicing_(slicing), mesh_(mesh), backend_(backend), cpu_(cpu), mpi_(open_mpi_collectives(mesh)) {
    if (slicing.groups() > 1) mpi_->connect_replicas(slicing.teams());
  }

  const std::string& fault() const { return fault_; }

  void inside_group(const CollectiveKind& kind) {
    const int ranks = mesh_.shard().size();
    if (ranks == 1) return;
    int64_t largest = 0;
    for (int unit = 0; unit < slicing_.units(); ++unit) largest = std::max(largest, slicing_.padded_size(unit));
    const int64_t shortest = ranks * kUnitAlignment;
    for (const int64_t size : {shortest, trial_size(largest, kLargestUnit, shortest)}) {
      compare(kind, size, ranks, mesh_.shard().rank());
    }
  }

  // A team's members own the same segments, and all ranks have their teams in one order.
  void between_replicas(const CollectiveKind& kind) {
    std::map<int, int64_t> largest;
    for (int unit = 0; unit < slicing_.units(); ++unit) {
      for (const auto& [local, team] : slicing_.segments(unit)) largest[team] = std::max(largest[team], local.size());
    }
    for (const auto& [team, size] : largest) {
      compare(kind, trial_size(size, kLargestSegment, kWireBlock), slicing_.groups(), team);
    }
  }

  void along(const Axis& axis, TokenExchange& on_gpu, DType dtype, int64_t size) {
    AxisExchange on_host(axis, mesh_, *mpi_);
    const auto run = [&](DType as, Device& device, TokenExchange& exchange) {
      CollectiveTrial trial({Call::all_to_all, as}, device, trial_size(size, kLargestUnit, axis.size), axis.size);
      trial.fill(mesh_.rank(), dtype);
      trial.run_through(exchange);
      return trial.result();
    };
    const std::vector<double> actual = run(dtype, *backend_.device, on_gpu);
    if (actual != run(DType::f32, cpu_, on_host))
      fault_ = fmt::format("the exchange of tokens along the {} axis gave other values than MPI gives", axis.name);
  }

 private:
  void compare(const CollectiveKind& kind, int64_t size, int ranks, int member) {
    const auto run = [&](const CollectiveKind& as, Device& device, Collectives& collectives) {
      CollectiveTrial trial(as, device, size, ranks);
      trial.fill(mesh_.rank(), kind.dtype);
      collectives.wait(trial.start(collectives, member));
      return trial.result();
    };
    std::vector<double> actual;
    try {
      actual = run(kind, *backend_.device, *backend_.collectives);
    } catch (const Error& error) {  // the peers may be stuck in it, so they cannot be told
      throw Error("{}, in the check of the {}: {}", identity_of(*backend_.device), kind.name(), error.what());
    }
    const DType wide = kind.dtype == DType::i64 ? DType::i64 : DType::f32;
    const std::vector<double> expected = run({kind.call, wide, kind.format}, cpu_, *mpi_);
    const int64_t place = std::ranges::mismatch(actual, expected).in1 - actual.begin();
    if (place == std::ssize(actual) || !fault_.empty()) return;
    fault_ = fmt::format("the {} {} gave {} where MPI gives {}", kind.name(), peers(kind, member), actual[place],
                         expected[place]);
    if (kind.call == Call::all_gather || kind.call == Call::all_to_all) {
      fault_ += ", in the part from " + name_in_mesh(mesh_.rank() - member + static_cast<int>(place / (size / ranks)));
    }
  }

  std::string name_in_mesh(int rank) const { return mesh_.world().name_of(mesh_.world_rank_of(rank)); }

  std::string peers(const CollectiveKind& kind, int team) const {
    if (!kind.is_between_replicas()) return "within the shard group";
    const Team& members = slicing_.own_team(team);
    const int next = members[(mesh_.group() + 1) % members.size()];
    return fmt::format("with {}{}", name_in_mesh(next), members.size() > 2 ? " and other replicas" : "");
  }

  const Slicing& slicing_;
  const Mesh& mesh_;
  const Backend& backend_;
  Device& cpu_;
  std::unique_ptr<Collectives> mpi_;
  std::string fault_;
};

}  // namespace

void check_before_training(const ShardedModel& model, const TrainOptions& options, const Mesh& mesh,
                           const Backend& backend) {
  const World& world = mesh.world();
  Device& gpu = *backend.device;
  if (gpu.info().is_host) return;
  bool is_off = false;
  world.together([&] { is_off = is_turned_off(); });
  if (world.all().any(is_off)) return log::info("the GPUs are not checked, since WEFT_START_CHECK is 0");

  const Stopwatch watch;
  const std::unique_ptr<Device> cpu = open_cpu_device(1);
  activity::set_detail("the check of ops");
  const int64_t cases = prove_ops(op_shapes(model, options, mesh.layout()), world, gpu, *cpu);

  activity::set_detail("the check of collectives");
  const std::vector<CollectiveKind> kinds = collective_kinds(options, mesh.layout());
  CollectiveCheck collectives(model.slicing, mesh, backend, *cpu);
  const auto stop_at_fault = [&] {
    const std::string fault = first_fault(world, gpu, collectives.fault());
    if (fault.empty()) return;
    throw SharedError(fault +
                          ". Nothing was trained. NCCL_DEBUG=INFO shows the links; to find the one at fault, try "
                          "NCCL_P2P_DISABLE=1, NCCL_NVLS_ENABLE=0 or NCCL_IB_DISABLE=1.",
                      false);
  };
  for (const CollectiveKind& kind : kinds) {
    kind.is_between_replicas() ? collectives.between_replicas(kind) : collectives.inside_group(kind);
    stop_at_fault();
  }
  int64_t checked = std::ssize(kinds);
  const TokenExchanges& exchanges = model.model.exchanges();
  for (const auto& [axis, exchange] : {std::pair{mesh.layout().context(), exchanges.context},
                                       {expert_axis(options.solver.expert_parallel), exchanges.experts}}) {
    if (exchange == nullptr) continue;
    const Workload& workload = model.model.workload();
    collectives.along(axis, *exchange, workload.dtype, 4 * workload.tokens * workload.width);
    stop_at_fault();
    ++checked;
  }
  activity::set_detail("");
  log::info("checked {} against the CPU's and {} against MPI's, in {:.1f} s", count_of(cases, "op"),
            count_of(checked, "collective"), watch.seconds());
}

}  // namespace weft
