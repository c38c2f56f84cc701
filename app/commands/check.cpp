#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>

#include "app/described_run.hpp"
#include "check/advice.hpp"
#include "check/folder.hpp"
#include "check/start_check.hpp"
#include "check/timings.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "health/interfaces.hpp"
#include "kernels/gpu.hpp"
#include "kernels/self_check.hpp"
#include "shard/axis_exchange.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

// What one part of the check found, the same on every rank.
struct Findings {
  std::string text;
  Json json;
  std::string failure;  // empty if it passed
  Advice advice;
};

struct Allocation {
  const World& world;
  const Backend& backend;
  std::vector<Host> hosts;
  Path save_dir;
  const Mesh& mesh;
  const std::optional<RunShape>& run;  // if the flags describe one
  const Footprint& plan;

  bool on_gpus() const { return !backend.device->info().is_host; }
};

void append(Advice& advice, const Advice& more) {
  advice.insert(advice.end(), more.begin(), more.end());
}

// In columns as wide as their widest cell.
std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}", row[i], widths[i] + 3);
    text += row.back() + '\n';
  }
  return text;
}

Findings check_hosts(const Allocation& job) {
  Findings findings{.json = Json::array(), .advice = advise_on_hosts(job.hosts, job.on_gpus())};
  if (!network_is_chosen()) append(findings.advice, advise_on_addresses(job.hosts));
  std::vector<std::vector<std::string>> rows{{"host", "ranks", "cores", "threads", "GPUs", "memory", "RDMA"}};
  for (const Host& host : job.hosts) {
    std::vector<std::string> active;
    Json ports = Json::array();
    for (const RdmaPort& port : host.rdma) {
      if (port.active) active.push_back(fmt::format("{} ({})", port.name, format_rate(port.gbits)));
      ports.push_back({{"port", port.name}, {"active", port.active}, {"gbps", port.gbits}});
    }
    const CoreUse cores = host.cores;
    rows.push_back({host.name, std::to_string(host.ranks.size()),
                    cores.bound < cores.present ? fmt::format("{} of {}", cores.bound, cores.present)
                                                : std::to_string(cores.present),
                    std::to_string(host.threads), std::to_string(host.gpus), format_bytes(host.memory_bytes),
                    active.empty() ? "none" : join(active, ", ")});
    findings.json.push_back({{"host", host.name},
                             {"ranks", host.ranks},
                             {"cores", cores.present},
                             {"bound_cores", cores.bound},
                             {"threads", host.threads},
                             {"gpus", host.gpus},
                             {"memory_bytes", host.memory_bytes},
                             {"rdma", ports}});
  }
  findings.text = table(rows);
  return findings;
}

Findings check_devices(const Allocation& job) {
  const DeviceInfo& mine = job.backend.device->info();
  const std::vector<std::string> devices = job.world.all().all_gather(mine.description);
  Findings findings{.json = Json::array()};
  std::map<std::string, std::vector<int>> alike;
  for (int rank = 0; rank < job.world.size(); ++rank) {
    alike[devices[rank]].push_back(rank);
    findings.json.push_back(
        {{"rank", rank}, {"host", job.world.host_of(rank)}, {"device", mine.kind}, {"description", devices[rank]}});
  }
  for (const auto& [description, ranks] : alike) {
    const std::string more = ranks.size() > 1 ? fmt::format(" and {} more", ranks.size() - 1) : "";
    findings.text += fmt::format("{}{}: {}\n", job.world.name_of(ranks.front()), more, description);
  }
  return findings;
}

std::vector<LinkSet> measure_all_links(const Allocation& job) {
  const OpenExchange mpi = [&](const Communicator& pair, const Link& link) {
    return open_mpi_exchange(pair, job.world.nodes()[link.from] != job.world.nodes()[link.to]);
  };
  const OpenExchange nccl = [&](const Communicator& pair, const Link& link) {
    return open_nccl_exchange(pair, *job.backend.device, "between " + ends_of(link, job.hosts));
  };
  std::vector<LinkSet> sets;
  for (const Reach reach : {Reach::inside_nodes, Reach::between_nodes}) {
    sets.push_back({"MPI", reach, measure_links(job.world, reach, mpi), !job.on_gpus()});
    if (job.on_gpus()) sets.push_back({"NCCL", reach, measure_links(job.world, reach, nccl)});
  }
  std::erase_if(sets, [](const LinkSet& set) { return set.links.empty(); });
  return sets;
}

double median(std::vector<Link> links, double Link::* figure) {
  std::ranges::sort(links, {}, figure);
  return links[links.size() / 2].*figure;
}

Findings check_links(const Allocation& job) {
  const auto to_json = [&](const Link& link) {
    return Json{{"ranks", {link.from, link.to}},
                {"hosts", Json::array({job.world.host_of(link.from), job.world.host_of(link.to)})},
                {"gbps", link.gbits},
                {"latency_us", 1e6 * link.latency}};
  };
  Findings findings{.json = Json::array()};
  std::vector<std::vector<std::string>> rows{{"links", "pairs", "latency", "rate each way", "slowest"}};
  for (const LinkSet& set : measure_all_links(job)) {
    const char* reach = set.reach == Reach::inside_nodes ? "inside" : "between";
    rows.push_back({fmt::format("{} {} nodes", set.transport, reach), std::to_string(set.links.size()),
                    fmt::format("{:.1f} us", 1e6 * median(set.links, &Link::latency)),
                    format_rate(median(set.links, &Link::gbits)),
                    fmt::format("{}, {}", format_rate(set.slowest().gbits), ends_of(set.slowest(), job.hosts))});
    Json pairs = Json::array();
    for (const Link& link : set.links) pairs.push_back(to_json(link));
    findings.json.push_back(
        {{"transport", set.transport}, {"nodes", reach}, {"slowest", to_json(set.slowest())}, {"pairs", pairs}});
    append(findings.advice, advise_on_links(set, job.hosts));
  }
  findings.text = rows.size() > 1 ? table(rows) : "links: none, with one rank. Start it as you start training.\n";
  return findings;
}

Findings check_save_dir(const Allocation& job) {
  const std::string name = job.save_dir.string();
  Findings findings{.json = {{"path", name}, {"writable", false}}};
  FolderSurvey folder;
  try {
    folder = survey_folder(job.world, job.save_dir);
  } catch (const SharedError& error) {
    findings.text = fmt::format("--save-dir {}: cannot be written\n", name);
    findings.failure = error.what();
    return findings;
  }
  const bool shared = folder.distinct == 1;
  findings.text =
      fmt::format("--save-dir {}: {}, {} free\n", name,
                  shared ? "shared by all ranks" : fmt::format("not shared, but {} folders", folder.distinct),
                  format_bytes(folder.free_bytes));
  findings.json.update(
      {{"writable", true}, {"shared", shared}, {"folders", folder.distinct}, {"free_bytes", folder.free_bytes}});
  if (!shared) {
    findings.advice = {
        fmt::format("--save-dir {} is not shared, so each host will keep its own checkpoints. That needs a whole copy "
                    "of the model on a host, as --shard-size node gives, and one of these hosts in the next job.",
                    name)};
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

Findings report_timings(const std::vector<Timing>& timings, const World& world) {
  Findings findings{.json = Json::array()};
  std::vector<std::vector<std::string>> rows{{"op", "shape", "ms", "TFLOP/s", "GB/s", "slowest rank", "its ms"}};
  for (const Timing& timing : timings) {
    std::vector<double> seconds = world.all().all_gather(timing.seconds);
    const auto slowest = static_cast<int>(std::ranges::max_element(seconds) - seconds.begin());
    std::ranges::sort(seconds);
    const double middle = seconds[seconds.size() / 2];
    const double tflops = timing.flops / middle / 1e12;
    const double gbytes = timing.bytes / middle / 1e9;
    rows.push_back({timing.op, timing.shape, fmt::format("{:.3f}", 1e3 * middle),
                    tflops > 0 ? fmt::format("{:.4g}", tflops) : "", fmt::format("{:.4g}", gbytes),
                    seconds.back() > seconds.front() ? std::to_string(slowest) : "-",
                    fmt::format("{:.3f}", 1e3 * seconds.back())});
    findings.json.push_back({{"op", timing.op},
                             {"shape", timing.shape},
                             {"seconds", middle},
                             {"flops", timing.flops},
                             {"bytes", timing.bytes},
                             {"slowest_rank", slowest},
                             {"slowest_seconds", seconds.back()}});
  }
  findings.text = table(rows);
  return findings;
}

// Goes as far as training would before it takes its buffers, and so times the paths that training would take.
Findings time_run(const Allocation& job) {
  if (!job.run)
    return {.text = "times: none. To time a run's ops and collectives, add its flags or its deck.\n",
            .json = Json::array()};
  const RunShape& run = *job.run;
  const SolverSetup setup = run.setup(job.plan.unit_size, run.batches(job.world.size()), job.world.size());
  Arena counter;
  SolverBuffers counted(setup, job.mesh.layout(), job.mesh.rank(), job.backend, counter);
  const ShardedModel& model = counted.model();
  try {
    job.backend.collectives->connect_replicas(model.slicing.teams());
    MeshExchanges exchanges(job.mesh, *job.backend.collectives, run.options.solver.expert_parallel);
    counted.model().model.exchange_tokens_through(exchanges.for_model());
    plan_memory(counter, job.plan.nccl_bytes, *job.backend.device, job.world,
                [] { return "`weft plan` says what would fit."; });
    check_before_training(model, run.options, job.mesh, job.backend);
    Findings findings = report_timings(time_ops_and_collectives(model, run.options, job.mesh, job.backend), job.world);
    findings.text = fmt::format("{} with {} parameters in {}, on the layout {}:\n{}", run.model.arch,
                                format_count(model.model.parameter_count()), name_of(setup.use.dtype),
                                job.mesh.layout().name(), findings.text);
    return findings;
  } catch (const SharedError& error) {
    return {.text = "times: none, since this run would not start\n", .json = Json::array(), .failure = error.what()};
  }
}

struct Part {
  const char* name;                      // its key in the JSON
  Findings (*check)(const Allocation&);  // collective
};

constexpr std::array kParts{Part{"hosts", check_hosts},       Part{"ranks", check_devices},
                            Part{"kernels", check_kernels},   Part{"links", check_links},
                            Part{"save_dir", check_save_dir}, Part{"times", time_run}};

// Those of the command line and the decks, but for these.
std::vector<std::string> given_flags_except(const Flags& flags, const std::vector<std::string>& names) {
  std::vector<std::string> given;
  for (const auto& [name, value] : flags.values(Flags::Scope::host)) {
    if (flags.given(name) && std::ranges::count(names, name) == 0)
      given.push_back(name == "data" ? "DATA" : "--" + name);
  }
  return given;
}

// The flags that bear on a run's shapes, ops, collectives or memory.
std::vector<std::string> shaping_flags(const Flags& flags) {
  std::vector<std::string> names =
      flags.names_in({"Check", "The job", "Model", "Translation", "Tokenizer", "Batches", "Ranks and memory"});
  for (const char* name : {"criterion", "label-smoothing", "z-loss", "sentence-avg", "hash-interval"})
    std::erase(names, name);
  names.insert(names.end(),
               {"data", "save-dir", "finetune-from-model", "bf16", "fp16", "reproducible", "state-precision",
                "reduce-precision", "wire-format", "local-updates", "valid-subset", "disable-validation",
                "batch-size-valid", "max-tokens-valid", "skip-invalid-size-inputs-valid-test"});
  return names;
}

class CheckCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Check", Flags::Scope::job);
    flags.add("json", json_, "Print one JSON object instead of tables.");
    described_.declare(flags);
  }

  void check(Flags& flags) override {
    log::use_standard_error();
    std::vector<std::string> own = flags.names_in({"The job"});
    own.insert(own.end(), {"json", "device", "cpu", "threads", "save-dir"});
    const std::vector<std::string> of_a_run = given_flags_except(flags, own);
    has_run_ = !of_a_run.empty();
    if (!has_run_) return;
    if (!flags.given("arch") && !flags.given("finetune-from-model")) {
      throw InputError(
          "{} describes a run to time, which needs a model. Give --arch, or a model's folder as --finetune-from-model.",
          of_a_run.front());
    }
    described_.check(flags);
    const std::vector<std::string> unused = given_flags_except(flags, shaping_flags(flags));
    if (!unused.empty()) flags.note(fmt::format("a check trains nothing, so it has no use for {}", join(unused, ", ")));
  }

  int run(const Job& job) override {
    BackendOptions options = described_.options().backend;
    options.timeout_seconds = job.heartbeat_timeout;
    options.same_on_any_layout = described_.options().solver.reproducible;
    std::optional<RunShape> run;
    Footprint plan{.shard_size = "node"};
    if (has_run_) {
      described_.open(job);
      job.world.together([&] { run = described_.shape(); });
      plan = choose_layout(Planner(survey(job.world, options)), *run, job.world);
    }
    const Mesh mesh(job.world, plan.shard_size, plan.layout.context().size);
    const Backend backend = open_backend(mesh, options);
    const auto print = [&](const std::string& text) {
      if (!job.world.is_root()) return;
      std::fputs(text.c_str(), stdout);
      std::fflush(stdout);
    };

    const Allocation allocation{
        job.world, backend, survey_hosts(job.world, backend.threads), described_.options().save.save_dir, mesh,
        run,       plan};
    Json report;
    Advice advice;
    std::string failure;
    for (const Part& part : kParts) {
      const Findings findings = part.check(allocation);
      if (!json_) print(findings.text + '\n');
      report[part.name] = findings.json;
      if (failure.empty()) failure = findings.failure;
      append(advice, findings.advice);
    }
    report["advice"] = advice;
    report["passed"] = failure.empty();
    if (json_) print(report.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
    if (!json_ && !advice.empty()) print(fmt::format("What to change:\n- {}\n\n", join(advice, "\n- ")));
    if (!failure.empty()) throw SharedError(failure, false);
    if (!json_) print("No check failed.\n");
    return 0;
  }

 private:
  DescribedRun described_;
  bool has_run_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_check_command() {
  return std::make_unique<CheckCommand>();
}

}  // namespace weft
