// Weft on a real NFS server, with two mounts that stand for two hosts. nfs_jobs.sh has the jobs.

#include <unistd.h>

#include "cluster.hpp"
#include "support/sanitizers.hpp"
#include "support/saved_files.hpp"

namespace weft::test {
namespace {

using testing::HasSubstr;

class Nfs : public ProgramTest {
 protected:
  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "only root can run the NFS server's virtual machine";
    if (is_sanitized()) GTEST_SKIP() << "a sanitizer is too slow on an emulated processor";
    const Outcome ready = Process({tool("nfs.sh"), "check"}, launch()).finish();
    if (ready.exit_code != 0) {
      ASSERT_NE(environment("CI"), "true") << ready.all();
      GTEST_SKIP() << ready.all();
    }
  }

  static std::string tool(const std::string& name) { return source_dir() / "tests/cluster" / name; }

  // The log of a job, which must have ended with that exit code.
  std::string log_of(const std::string& job, int exit_code = 0) const {
    std::string log = read_file(dir_ / (job + ".log"));
    EXPECT_EQ(std::stoi(read_file(dir_ / (job + ".status"))), exit_code) << job << ":\n" << log;
    return log;
  }

  void expect_saved_and_resumed(const std::string& run, const std::string& folder, int64_t replica_arrays) const {
    SCOPED_TRACE(run);
    const std::string unbroken = log_of(run + "-unbroken");
    const size_t at = unbroken.find("weights_hash ");
    ASSERT_NE(at, std::string::npos) << unbroken;
    const std::string hash = unbroken.substr(at + 13, 16);

    // Two hosts that took the folder for two folders would each save a file of their own.
    EXPECT_THAT(log_of(run + "-first"), Not(HasSubstr("is not shared")));
    EXPECT_THAT(log_of(run + "-resumed"),
                AllOf(testing::ContainsRegex("resuming from [^ ]* \\(update 4,"), HasSubstr("weights_hash " + hash),
                      Not(HasSubstr("not restored")), Not(HasSubstr("damaged")), Not(HasSubstr("is not shared"))));

    const Path held = dir_ / "server" / folder;
    EXPECT_THAT(files_below(held),
                testing::ElementsAre("checkpoint_1_2.h5", "checkpoint_1_4.h5", "checkpoint_1_6.h5", "checkpoint_1_8.h5",
                                     "checkpoint_last.h5", "incidents.jsonl", "metrics.jsonl"));
    for (const auto& [name, state] : saved_files(held)) {
      EXPECT_TRUE(state) << name << " is not whole on the server";
      if (!state) continue;
      EXPECT_EQ(state->replica_arrays, replica_arrays) << name;
      EXPECT_EQ(fmt::format("{:016x}", state->weights_hash) == hash,
                name == "checkpoint_last.h5" || name == "checkpoint_1_8.h5")
          << name;
    }
  }

  void expect_prepared_as_on_one_host() const {
    log_of("prep");
    succeed("prep --trainpref text.txt --destdir prepared");
    const Path held = dir_ / "server/prepared";
    ASSERT_EQ(files_below(held), files_below(dir_ / "prepared"));
    EXPECT_TRUE(read_file(held / "train.h5") == read_file(dir_ / "prepared/train.h5")) << "prep wrote other bytes";
  }

  void expect_live_checkpoint_scored() const {
    for (const char* job : {"eval-1", "eval-2"}) {
      EXPECT_THAT(log_of(job), AllOf(HasSubstr("erplexity"), Not(HasSubstr("damaged"))));
    }
    log_of("live-stop", 75);  // so it was still training
    for (const auto& [name, state] : saved_files(dir_ / "server/live")) EXPECT_TRUE(state) << name << " is not whole";
  }
};

// One test, since the machine is slow to start.
TEST_F(Nfs, TwoHostsSaveResumePrepareAndEvaluate) {
  prepare_data();
  write_file(dir_ / "text.txt", sample_text(80'000, 3));  // over 2 MiB, so that both ranks get a chunk
  std::filesystem::copy_file(weft_program(), dir_ / "weft");
  write_file(dir_ / "mpirun.path", environment("WEFT_MPIEXEC", "mpirun"));
  const Outcome machine = Process({tool("nfs.sh"), "run", ".", tool("nfs_jobs.sh")}, launch()).finish(1000);
  fmt::print("{}", machine.all());
  ASSERT_EQ(machine.exit_code, 0);

  expect_saved_and_resumed("sharded", "not/there/yet", 0);
  expect_saved_and_resumed("replicas", "replicas", 2);
  expect_prepared_as_on_one_host();
  expect_live_checkpoint_scored();
}

}  // namespace
}  // namespace weft::test
