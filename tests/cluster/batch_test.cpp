// The shipped batch scripts: on a real Slurm, and with PBS's variables set by hand.

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "cluster.hpp"
#include "core/activity.hpp"
#include "core/text.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Batch : public ClusterTest {
 protected:
  // Lets the run, which has stopped, go on for three more updates.
  void shorten_deck() {
    last_update_ = static_cast<int64_t>(metrics("a run", "end").at(0)["num_updates"]) + 3;
    write_deck(last_update_);
  }

  void expect_an_unbroken_run() const {
    const std::vector<Metric> starts = metrics("a run", "start");
    ASSERT_EQ(starts.size(), 2);
    EXPECT_EQ(starts[1].fields.at("shard_sizes"), "[2,2]");
    EXPECT_EQ(metrics("a run", "update").size(), last_update_);
    EXPECT_EQ(final_hash("a run"), hash_of_unbroken_run());
  }

 private:
  int64_t last_update_ = 0;
};

class Slurm : public Batch {
 protected:
  void SetUp() override {
    Batch::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (execute({"sh", "-c",
                 "PATH=$PATH:/usr/sbin; for p in munged slurmctld slurmd sbatch; do command -v $p || exit; done"})
            .exit_code != 0) {
      ASSERT_NE(environment("CI"), "true") << "Slurm is not installed";
      GTEST_SKIP() << "needs Slurm: install the cluster_packages of jobs/packages.sh";
    }
    slurm({"up"});
  }

  std::string slurm(const Words& command) const {
    const Outcome outcome = execute(tool("slurm.sh") + command);
    if (outcome.exit_code != 0) throw Error("{} failed:\n{}", join(command, " "), outcome.all());
    return std::string(trim(outcome.output));
  }

  void submit(const std::string& script, const std::string& options = "--ntasks-per-node=2") {
    write_deck(0);
    job_ = slurm(words("sbatch --parsable --output=log " + options) +
                 Words{job_script(script), kDeck, "--save-dir", "a run", "--adam-betas", "(0.9, 0.999)"});
    await([&] { return log().find("num_updates=2,") != std::string::npos; });
  }

  std::string log() const { return (std::ostringstream() << std::ifstream(dir_ / "log").rdbuf()).str(); }

  void await(const std::function<bool()>& condition) const {
    for (const Stopwatch watch; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      if (watch.seconds() > 150)
        throw Error("the job took too long:\n{}\n{}", slurm(words("scontrol show job")), log());
    }
  }

  // Slurm's record of the job, once it has left the queue.
  std::string final_record() const {
    await([&] { return slurm(words("squeue --noheader")).empty(); });
    return slurm({"scontrol", "show", "job", job_});
  }

  std::string job_;
};

// A script, and the flags with which scancel sends what the script's --signal line asks for.
class SlurmScript : public Slurm, public testing::WithParamInterface<std::pair<std::string, std::string>> {};

TEST_P(SlurmScript, IsSignalledRequeuesAndEndsAsAnUnbrokenRun) {
  const auto& [script, signal] = GetParam();
  submit("slurm-" + script + ".sh");
  slurm(words(fmt::format("scancel {} {}", signal, job_)));
  await([&] { return log().find("stopped by SIGUSR1") != std::string::npos; });
  shorten_deck();  // Slurm holds a requeued job for ten seconds
  EXPECT_THAT(final_record(), AllOf(HasSubstr("JobState=COMPLETED"), HasSubstr("Restarts=1"))) << log();
  EXPECT_THAT(log(), AllOf(HasSubstr("stopped by SIGUSR1"), HasSubstr("resuming from")));
  expect_an_unbroken_run();
}

TEST_P(SlurmScript, StaysCancelled) {
  submit("slurm-" + GetParam().first + ".sh", "");
  EXPECT_EQ(metrics("a run", "start").at(0).fields.at("shard_sizes"), "[1,1]");
  slurm({"scancel", job_});
  EXPECT_THAT(final_record(), AllOf(HasSubstr("JobState=CANCELLED"), HasSubstr("Restarts=0"))) << log();
  if (GetParam().first == "srun") {
    EXPECT_TRUE(fs::exists(dir_ / "a run/checkpoint_last.h5")) << log();
  }
}

INSTANTIATE_TEST_SUITE_P(With, SlurmScript,
                         testing::Values(std::pair("srun", "--signal=USR1"),
                                         std::pair("mpirun", "--batch --signal=USR1")),
                         [](const auto& with) { return with.param.first; });

TEST_F(Slurm, AKilledRankFailsTheJob) {
  submit("slurm-srun.sh");
  kill(ranks_on("b").at(0), SIGKILL);
  EXPECT_THAT(final_record(), AllOf(HasSubstr("JobState=FAILED"), HasSubstr("Restarts=0"))) << log();
}

TEST_F(Slurm, SrunWithoutPmixIsToldTheCure) {
  for (const std::string plugin : {"none", "pmi2"}) {
    const Outcome outcome =
        execute(tool("slurm.sh") + Words{"srun", "-N2", "--mpi=" + plugin, weft_program(), "check", "--device", "cpu"});
    EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("srun --mpi=pmix"))) << outcome.all();
  }
}

// The mock qsub keeps a copy of the script and its -v variable, as PBS does.
class Pbs : public Batch {
 protected:
  void SetUp() override {
    Batch::SetUp();
    fs::create_directory(dir_ / "bin");
    write_script(dir_ / "bin/qsub", R"sh(echo "${@:1:$#-3}" >>submitted
printf %s "${@: -2:1}" >variable
cp "${@: -1}" spool.new && mv spool.new spool.SC)sh");
    write_script(dir_ / "bin/qstat", "echo \"    Resource_List.walltime = $(<walltime)\"");
    write_file(dir_ / "walltime", "08:09:00");
    write_file(dir_ / "nodes", "a\na\nb\nb\n");
    environment_.push_back(fmt::format("PATH={}:{}", (dir_ / "bin").string(), environment("PATH")));
  }

  void submit(const Words& arguments) const {
    const Outcome outcome = execute(Words{job_script("pbs.sh"), "-l", "select=2:mpiprocs=2", "--"} + arguments);
    ASSERT_EQ(outcome.exit_code, 0) << outcome.all();
  }

  Words submitted_job() const {
    return on("a") + Words{"env",
                           "-C",
                           "/",
                           "PBS_JOBID=1.mock",
                           "PBS_O_WORKDIR=" + dir_.path().string(),
                           "PBS_NODEFILE=" + (dir_ / "nodes").string(),
                           read_file(dir_ / "variable"),
                           dir_ / "spool.SC"};
  }

  Words submissions() const { return split(trim(read_file(dir_ / "submitted")), '\n'); }
};

TEST_F(Pbs, IsSignalledResubmitsAndEndsAsAnUnbrokenRun) {
  write_deck(0);
  submit({kDeck, "--save-dir", "a run"});
  Process first(submitted_job(), launch());
  first.wait_for_output("num_updates=2,");
  kill(first.pid(), SIGUSR1);
  EXPECT_EQ(first.finish().exit_code, 75) << first.output();
  shorten_deck();
  const Outcome second = execute(submitted_job());
  EXPECT_EQ(second.exit_code, 0) << second.all();
  EXPECT_THAT(submissions(), ElementsAre("-l select=2:mpiprocs=2", "-l select=2:mpiprocs=2"));
  expect_an_unbroken_run();
}

TEST_F(Pbs, KeepsItsOwnClockAndItsWordsButStaysDeleted) {
  write_mock_weft(dir_ / "bin/weft", "trap 'exit 75' USR1; echo ready; while :; do sleep 0.1; done");
  fs::copy(job_script("mpirun.sh"), dir_ / "bin/weft-mpirun");
  environment_ = environment_ + Words{"WEFT_PROGRAM=weft", "WEFT_SAVE_SECONDS=5"};
  submit(Words{kDeck} + awkward_words());

  write_file(dir_ / "walltime", "00:00:11");
  EXPECT_EQ(execute(submitted_job()).exit_code, 75);
  EXPECT_EQ(submissions().size(), 2);

  write_file(dir_ / "walltime", "01:00:00");
  Process next(submitted_job(), launch());
  next.wait_until([&] { return split(next.output(), '\n').size() > 8; });
  EXPECT_THAT(next.output(), HasSubstr("b" + as_mock_prints(Words{"train", "--input", kDeck} + awkward_words())));
  kill(next.pid(), SIGTERM);
  EXPECT_EQ(next.finish().exit_code, 75);
  EXPECT_EQ(submissions().size(), 2);
}

}  // namespace
}  // namespace weft::test
