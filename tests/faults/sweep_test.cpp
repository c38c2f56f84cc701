// Makes the file-system calls of saving and resuming fail in turn, kills the job at them, and checks that no work is
// lost. WEFT_SWEEP chooses the injections, and WEFT_SWEEP_SEED (1) varies the choice:
//
//   unset       a small sample
//   a number    a sample of that size for each scenario
//   covering    every call, with some of the faults (tests/soak.sh faults)
//   every       every call, with every fault
//   other text  those whose names contain it, with their logs, such as "rename run/checkpoint_last.h5 1 on rank 0 kill"
//
// The scenarios on two ranks, whose launches are slow, are only sampled unless WEFT_SWEEP is a name.

#include <atomic>
#include <thread>

#include "core/text.hpp"
#include "scenario.hpp"
#include "support/sanitizers.hpp"

namespace weft::test {
namespace {

// The score improves from save to save, except at the high rate, where the best model is not the newest.
const std::vector<Scenario> kScenarios{
    {.name = "FirstLaunch", .flags = "--max-update 4", .best = 4},
    {.name = "ResumeAndPrune",
     .earlier_flags = "--max-update 4",
     .flags = "--max-update 6 --lr 3",
     .resumes_from = 4,
     .best = 4},
    {.name = "GoBack",
     .earlier_flags = "--max-update 4",
     .flags = "--max-update 3 --restore-file saves/run/checkpoint_1_2.h5 --clip-norm 0.1",
     .resumes_from = 2,
     .best = 3},
    {.name = "AfterSave",
     .common_flags = "--disable-validation",
     .earlier_flags = "--max-update 2 --after-save false",
     .flags = "--max-update 4 --after-save ./copy",
     .resumes_from = 2,
     .keeps = 1},
    {.name = "TwoShards",
     .common_flags = "--shard-size 2",
     .earlier_flags = "--max-update 2",
     .flags = "--max-update 4",
     .resumes_from = 2,
     .best = 4,
     .keeps = 1,
     .ranks = 2},
    {.name = "TwoReplicas",
     .common_flags = "--shard-size 1 --wire-format int8",
     .earlier_flags = "--max-update 2",
     .flags = "--max-update 4",
     .resumes_from = 2,
     .best = 4,
     .keeps = 1,
     .ranks = 2}};

std::vector<Injection> choose(const std::string& choice, const std::vector<Call>& calls, int ranks) {
  const unsigned seed = std::stoul(environment("WEFT_SWEEP_SEED", "1"));
  if (choice.empty()) return sample_of_injections(calls, ranks == 1 ? 45 : 8, seed);
  if (std::isdigit(choice[0]) != 0) return sample_of_injections(calls, std::stoul(choice), seed);
  if (choice == "covering")
    return ranks == 1 ? covering_injections(calls, seed) : sample_of_injections(calls, 100, seed);
  if (choice == "every") return ranks == 1 ? every_injection(calls) : sample_of_injections(calls, 1000, seed);
  std::vector<Injection> named = every_injection(calls);
  std::erase_if(named, [&](const Injection& injection) { return injection.name().find(choice) == std::string::npos; });
  return named;
}

// CTest fills the cores with other tests while the small sample runs.
std::vector<Verdict> inject_all(ScenarioRunner& runner, const std::vector<Injection>& injections, bool on_every_core) {
  std::vector<Verdict> verdicts(injections.size());
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> workers(on_every_core ? std::max(1U, std::thread::hardware_concurrency()) : 1);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (size_t index = next++; index < injections.size(); index = next++) {
        verdicts[index] = runner.inject(injections[index]);
      }
    });
  }
  workers.clear();
  return verdicts;
}

// One failure for each set of broken promises, with the logs of the first injection that broke them.
void report_failures(const std::vector<Injection>& injections, const std::vector<Verdict>& verdicts) {
  std::map<Words, std::vector<size_t>> by_promises;
  for (size_t index = 0; index < verdicts.size(); ++index) {
    if (!verdicts[index].broken.empty()) by_promises[verdicts[index].broken].push_back(index);
  }
  for (const auto& [promises, indices] : by_promises) {
    std::string text = fmt::format("After {}: {}.\n", count_of(std::ssize(indices), "injection"), join(promises, "; "));
    for (const size_t index : std::span(indices).first(std::min<size_t>(indices.size(), 12))) {
      text += fmt::format("  WEFT_SWEEP='{}'\n", injections[index].name());
    }
    ADD_FAILURE() << text << verdicts[indices.front()].logs;
  }
}

class Sweep : public ProgramTest, public testing::WithParamInterface<Scenario> {
 protected:
  void SetUp() override {
    if (is_sanitized()) GTEST_SKIP() << "a sanitizer must be the first library to load";
    prepare_data(60);
  }
};

TEST_P(Sweep, LosesNoWork) {
  const std::string choice = environment("WEFT_SWEEP");
  ScenarioRunner runner(GetParam(), dir_ / "data");
  const std::vector<Injection> injections = choose(choice, runner.calls(), GetParam().ranks);
  const std::vector<Verdict> verdicts = inject_all(runner, injections, !choice.empty());
  report_failures(injections, verdicts);
  if (verdicts.size() == 1 && !HasFailure()) fmt::print("{}", verdicts.front().logs);

  const int64_t fired = std::ranges::count_if(verdicts, &Verdict::fired);
  fmt::print("{}: {} calls, {} injections, {} fired\n", GetParam().name, runner.calls().size(), verdicts.size(), fired);
  // A few calls depend on timing, such as those that refresh the lease.
  EXPECT_GE(fired, std::ssize(verdicts) * 3 / 4);
  EXPECT_GT(runner.calls().size(), 100);
}

// The injector records a call just before it is made. So in a thread's trace each system call in the folder must follow
// a record, with none between but those that the same function of the C library makes.
TEST_P(Sweep, NumbersEveryCallThatStraceSees) {
  if (Process(words("strace -o /dev/null true"), launch()).finish().exit_code != 0) GTEST_SKIP() << "needs strace";
  const std::map<std::string, Words> further_calls{{"opendir", {"newfstatat", "fstat"}},
                                                   {"realpath", {"readlink", "readlinkat", "faccessat2"}},
                                                   {"remove", {"rmdir", "unlinkat"}}};
  const Words local_calls{"execve", "fcntl", "dup", "dup2", "dup3"};  // which ask no file system about the folder
  const TempDir folder;
  const ScenarioRunner runner(GetParam(), dir_ / "data");
  const Outcome outcome = runner.record(
      folder.path(), words("strace --follow-forks --output-separately --decode-fds=path --string-limit=12 "
                           "--trace=%file,%desc --output=trace"));
  ASSERT_EQ(outcome.exit_code, 0) << outcome.all();

  int64_t seen = 0;
  for (const std::string& file : files_below(folder.path())) {
    const std::string trace = file.starts_with("trace.") ? read_file(folder / file) : "";
    if (trace.find("execve(\"./copy\"") != std::string::npos) continue;
    std::string recorded;
    bool is_spent = true;
    for (const std::string& line : split(trace, '\n')) {
      const std::string call = line.substr(0, line.find('('));
      if (call == "write" && line.find("/calls-") != std::string::npos) {
        const size_t text = line.find(">, \"") + 4;
        recorded = line.substr(text, line.find(' ', text) - text);
        is_spent = false;
        continue;
      }
      const bool is_in_folder = line.find("\"saves") != std::string::npos ||
                                line.find(folder.path().filename() / "saves") != std::string::npos;
      if (!is_in_folder || std::ranges::count(local_calls, call) > 0) continue;
      const bool is_further =
          further_calls.contains(recorded) && std::ranges::count(further_calls.at(recorded), call) > 0;
      EXPECT_TRUE(!is_spent || is_further) << "the injector misses " << line;
      is_spent = true;
      ++seen;
    }
  }
  EXPECT_GT(seen, 100);
}

INSTANTIATE_TEST_SUITE_P(Faults, Sweep, testing::ValuesIn(kScenarios),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace weft::test
