// mpirun across test hosts: layouts, private folders, broken links, and weft check.

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "cluster.hpp"
#include "core/activity.hpp"
#include "core/text.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Hosts : public ClusterTest {
 protected:
  static Words mpirun_script(const std::string& arguments) {
    return on("a") + Words{job_script("mpirun.sh")} + words(arguments);
  }

  void train(const std::string& placement, const std::string& save_dir) const {
    const Outcome outcome = execute(mpirun_script(placement) + Words{kDeck, "--save-dir", save_dir});
    ASSERT_EQ(outcome.exit_code, 0) << outcome.all();
  }
};

TEST_F(Hosts, EightAndEight) {
  write_deck(3);
  const Outcome outcome = execute(tool("run.sh") + words("-np 16 --host a:8,b:8") +
                                  Words{weft_program(), "train", "--input", kDeck, "--save-dir", "run"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_EQ(metrics("run", "start").at(0).fields.at("shard_sizes"), "[8,8]");
  EXPECT_EQ(final_hash("run"), hash_of_unbroken_run());
}

TEST_F(Hosts, OneAndTwo) {
  write_deck(5);
  train("--host a,b:2 --gpus a=0", "a run");
  EXPECT_EQ(metrics("a run", "start").at(0).fields.at("shard_sizes"), "[1,2]");
  EXPECT_EQ(final_hash("a run"), hash_of_unbroken_run());
}

TEST_F(Hosts, ResumeFromPrivateFolders) {
  write_deck(3);
  train("--host a:2,b:2", local() / "run");
  EXPECT_TRUE(fs::exists(disk_of("b") / "run/checkpoint_last.h5"));
  EXPECT_TRUE(fs::remove(disk_of("a") / "run/checkpoint_last.h5"));  // so a must get it from b
  write_deck(7);
  train("--host a:1,b:2", local() / "run");
  const std::string run = disk_of("a") / "run";
  EXPECT_THAT(column(metrics(run, "update"), "num_updates"), ElementsAre(1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(final_hash(run), hash_of_unbroken_run());
  EXPECT_TRUE(fs::exists(disk_of("a") / "run/checkpoint_last.h5"));
}

TEST_F(Hosts, TheScriptPassesOnWordsVariablesAndGpus) {
  write_mock_weft(dir_ / "mock weft",
                  R"(echo "$(uname -n)|$CUDA_VISIBLE_DEVICES|$LD_LIBRARY_PATH|$OMP_NUM_THREADS|$NCCL_IB_HCA|$PWD")");
  environment_ = environment_ +
                 Words{"WEFT_PROGRAM=./mock weft", "LD_LIBRARY_PATH=/my libs", "OMP_NUM_THREADS=3", "NCCL_IB_HCA==x;y"};
  const Outcome outcome = execute(mpirun_script("--host a,b --gpus a=3 --gpus b=0,2") + Words{kDeck} + awkward_words());
  ASSERT_EQ(outcome.exit_code, 0) << outcome.all();
  const std::string arguments = as_mock_prints(Words{"train", "--input", kDeck} + awkward_words());
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("a" + arguments), HasSubstr("b" + arguments), HasSubstr("a|3|"),
                                    ContainsRegex(R"(b\|0,2\|.*b\|0,2\|)")));
  // mpirun puts its own libraries first.
  for (const char* host : {"a\\|3", "b\\|0,2"}) {
    EXPECT_THAT(outcome.output,
                ContainsRegex(fmt::format(R"({}\|[^|]*/my libs\|3\|=x;y\|{})", host, dir_.path().string())));
  }
}

TEST_F(Hosts, AListOfGpusStaysOnItsHost) {
  write_mock_weft(dir_ / "lr=1", R"(echo "$(uname -n)|${CUDA_VISIBLE_DEVICES-unset}")");
  environment_ = environment_ + Words{"WEFT_PROGRAM=./lr=1", "CUDA_VISIBLE_DEVICES=7"};
  const auto lists = [&](const std::string& placement) {
    const Outcome outcome = execute(mpirun_script(placement + " check"));
    EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
    Words lines = split(outcome.output, '\n');
    std::erase_if(lines, [](const std::string& line) { return line.find('|') == line.npos; });
    std::ranges::sort(lines);
    return lines;
  };
  EXPECT_THAT(lists("--host a,b:2 --gpus a=3"), ElementsAre("a|3", "b|unset", "b|unset"));
  EXPECT_THAT(lists("--host b,localhost:1 --gpus b=0,2"), ElementsAre("a|7", "b|0,2", "b|0,2"));
}

TEST_F(Hosts, TheScriptKeepsSignalsAndExitCodes) {
  write_deck(0);
  const Words command = mpirun_script("--host a:1,b:2") + Words{kDeck, "--save-dir"};
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT, SIGHUP}) {
    const std::string run = fmt::format("run{}", signal);
    Process job(Words{"env", "--default-signal"} + command + Words{run}, launch());
    job.wait_for_output("num_updates=2,");
    kill(job.pid(), signal);
    EXPECT_EQ(job.finish().exit_code, 75) << job.output();
    EXPECT_TRUE(fs::exists(dir_ / run / "checkpoint_last.h5"));
  }
  const Outcome refused = execute(command + words("run --no-such-flag"));
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.messages(), ElementsAre(HasSubstr("--no-such-flag")));

  environment_.emplace_back("WEFT_RESTARTS=0");
  Process job(command + Words{"run"}, launch());
  job.wait_for_output("num_updates=2,");
  const std::vector<pid_t> others = ranks_on("a");
  kill(ranks_on("b").at(0), SIGKILL);
  EXPECT_THAT(job.finish(60).exit_code, Not(testing::AnyOf(0, 2, 75))) << job.output();
  expect_all_gone(others);
}

TEST_F(Hosts, ASecondCtrlCEndsRanksThatDoNotStop) {
  write_mock_weft(dir_ / "weft", R"sh(trap 'echo "$(uname -n) was asked"' USR1; trap : TERM; echo "$(uname -n) is ready"
while :; do sleep 0.1; done)sh");
  Process job(words("env --default-signal WEFT_PROGRAM=./weft") + mpirun_script("--host a:1,b:1 deck"), launch());
  for (const char* state : {"is ready", "was asked"}) {
    for (const char* host : {"a", "b"}) job.wait_for_output(fmt::format("{} {}", host, state));
    kill(job.pid(), SIGINT);
  }
  EXPECT_THAT(job.finish(30).exit_code, Not(testing::AnyOf(0, 75)));
  std::vector<pid_t> left;
  for (const std::string& id : split(trim(hosts({"pids", "a"}) + hosts({"pids", "b"})), '\n')) {
    if (!id.empty()) left.push_back(std::stoi(id));
  }
  expect_all_gone(left);
}

TEST_F(Hosts, TheScriptChecksEveryHostFirst) {
  const auto expect_refusal = [&](const Words& command, const std::string& text) {
    const Outcome outcome = execute(command);
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.errors, HasSubstr(text));
    EXPECT_EQ(outcome.output, "");
  };
  expect_refusal(mpirun_script("--host a,b,c check"), "`ssh c` must work");
  environment_.push_back("WEFT_PROGRAM=" + (local() / "weft").string());
  write_mock_weft(disk_of("a") / "weft");
  expect_refusal(mpirun_script("--host a,b check"), "does not run on b");
  write_mock_weft(disk_of("b") / "weft", "", "2");
  expect_refusal(mpirun_script("--host a,b check"), "b has weft 2 with");
  fs::create_directory(disk_of("a") / "here");
  expect_refusal(on("a") + Words{"env", "-C", local() / "here", job_script("mpirun.sh"), "--host", "a,b", "check"},
                 "b has no folder");
}

// The parameter is what hosts.sh does to host b.
class LostHost : public Hosts, public testing::WithParamInterface<std::string> {};

TEST_P(LostHost, EveryRankSaysSoAndTheScriptEnds) {
  constexpr int kTimeout = 6;
  environment_.emplace_back("WEFT_RESTARTS=0");
  write_deck(0);
  Process job(mpirun_script("--host a:3,b:3") + Words{kDeck, "--heartbeat-timeout", std::to_string(kTimeout)},
              launch());
  job.wait_for_output("num_updates=2,");
  std::vector<pid_t> ranks = ranks_on("a");
  for (const pid_t rank : ranks_on("b")) ranks.push_back(rank);
  ASSERT_EQ(ranks.size(), 6);
  hosts({GetParam(), "b"});

  // Six seconds past the time-out, and a margin for a busy machine that is too short for a second time-out.
  for (const Stopwatch watch; watch.seconds() < kTimeout + 6 + 4 && std::ranges::any_of(ranks, is_alive);)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_TRUE(std::ranges::none_of(ranks, is_alive));
  const Outcome outcome = job.finish(60);
  EXPECT_EQ(outcome.exit_code, 1) << outcome.all();
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("rank 5 (b) has been silent for 6 s"), HasSubstr("so rank 0 (a) ends"),
                                    HasSubstr("rank 1 (a) lost touch"), HasSubstr("rank 2 (a) lost touch")));
  job.wait_until([&] { return hosts({"pids", "a"}).empty(); }, 0);
  if (GetParam() == "vanish") return;
  if (built_with("Open MPI")) {  // Hydra does not wait for a lost host
    EXPECT_THAT(outcome.errors, HasSubstr("mpirun hung"));
  }
  EXPECT_THAT(read_file(disk_of("b") / "tmp/weft-0.log"),
              AllOf(HasSubstr("rank 2 (a) has been silent"), HasSubstr("so rank 3 (b) ends"),
                    HasSubstr("rank 4 (b) lost touch"), HasSubstr("rank 5 (b) lost touch")));
}

INSTANTIATE_TEST_SUITE_P(By, LostHost, testing::Values("cut", "vanish"), [](const auto& how) { return how.param; });

TEST_F(Hosts, CheckNamesABridgeThatHangsMpi) {
  for (const char* host : {"a", "b"}) {
    hosts({"on", host, "sh", "-ec",
           "PATH=$PATH:/usr/sbin; ip link add docker0 up type bridge; ip address add 10.78.0.1/24 dev docker0"});
  }
  const std::string check = "--host a:2,b:2 check --device cpu";
  Process job(mpirun_script(check), launch());
  const bool mpich = built_with("MPICH");
  job.wait_for_output(mpich ? "UCX_NET_DEVICES=eth0" : "--mca btl_tcp_if_exclude lo,docker0");
  const int exit_code = job.finish(120).exit_code;  // long before the watchdog's 300 s
  // Open MPI 4 hangs until Weft ends the job. The others may abort first, with a code of their own.
  EXPECT_TRUE(built_with("Open MPI 4") ? exit_code == 1 : exit_code != 0) << exit_code;

  environment_.emplace_back(mpich ? "UCX_NET_DEVICES=eth0" : "OMPI_MCA_btl_tcp_if_exclude=lo,docker0");
  const Outcome cured = execute(mpirun_script(check));
  EXPECT_EQ(cured.exit_code, 0);
  EXPECT_THAT(cured.all(), Not(HasSubstr("docker0")));
}

TEST_F(Hosts, CheckWarnsOfRdmaHardwareAtTheRateOfTcp) {
  const Path port = dir_ / "class/infiniband/mock0/ports/1";
  fs::create_directories(port);
  write_file(port / "state", "4: ACTIVE\n");
  write_file(port / "rate", "100 Gb/sec (4X EDR)\n");
  for (const char* host : {"a", "b"}) {  // UCX finds the interfaces in /sys/class/net
    hosts({"on", host, "sh", "-ec",
           R"(cp -r "$0" "$TMPDIR"; cd "$TMPDIR"; cp -rP /sys/class/net class; mount --bind class /sys/class)",
           dir_ / "class"});
  }
  hosts({"rate", "1gbit"});
  const Outcome outcome = execute(mpirun_script("--host a:1,b:1 check --device cpu"));
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("a and b have RDMA hardware (mock0:1 at 100 Gbit/s), but MPI reaches"),
                                    HasSubstr("shared by all ranks")));
}

class ThreeHosts : public Hosts {
  std::string host_names() const override { return "a b c"; }
};

TEST_F(ThreeHosts, CheckNamesTheSlowLinkAndThePrivateFolders) {
  hosts({"rate", "50mbit", "c"});
  const Outcome outcome =
      execute(mpirun_script("--host a:2,b:1,c:1 check --device cpu --json --save-dir") + Words{local() / "run"});
  ASSERT_EQ(outcome.exit_code, 0) << outcome.all();
  const auto report = nlohmann::json::parse(outcome.output);
  EXPECT_EQ(report["hosts"][0]["ranks"].dump(), "[0,1]");
  EXPECT_EQ(report["hosts"][2]["host"], "c");
  EXPECT_EQ(report["links"][0]["slowest"]["hosts"].dump(), R"(["a","a"])");
  const nlohmann::json& slowest = report["links"][1]["slowest"];
  EXPECT_EQ(slowest["hosts"][1], "c");
  EXPECT_THAT(slowest["gbps"].get<double>(), AllOf(testing::Gt(0.02), testing::Lt(0.06)));
  EXPECT_EQ(report["save_dir"]["folders"], 3);
  EXPECT_THAT(report["advice"].get<Words>(),
              AllOf(Contains(HasSubstr("Both links of c are slow")), Contains(HasSubstr("--wire-format int8")),
                    Contains(HasSubstr("is not shared"))));
  EXPECT_THAT(files_in(disk_of("b")), ElementsAre("tmp"));
}

}  // namespace
}  // namespace weft::test
