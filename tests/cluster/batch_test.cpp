// The shipped batch scripts, on a real Slurm.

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
    start_slurm();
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

// As `sbatch --signal=USR1@N` does.
TEST_F(Slurm, AWarningThatOnlyTheRanksHearRequeuesToo) {
  submit("slurm-srun.sh", "");
  slurm({"scancel", "--signal=USR1", job_});
  await([&] { return log().find("stopped by SIGUSR1") != std::string::npos; });
  await([&] { return slurm({"scontrol", "show", "job", job_}).find("Restarts=1") != std::string::npos; });
}

// The ranks hang, and the job gets no warning. Slurm looks at time limits every 30 s.
TEST_F(Slurm, AJobThatHangsUntilItsLimitIsRequeuedIfItHasSaved) {
  for (const char* folder : {"bin", "share/weft"}) fs::create_directories(dir_ / folder);
  fs::copy(job_script("mpirun.sh"), dir_ / "bin/weft-mpirun");
  fs::create_directory_symlink(source_dir() / "jobs", dir_ / "share/weft/jobs");
  write_mock_weft(dir_ / "bin/weft", R"(trap '' USR1 TERM; [[ $1 == train && -z $SLURM_RESTART_COUNT ]] || exit 0
[[ $3 == idle ]] || echo '| INFO | weft | saved a in b (update 5, 1 MiB)'; touch $SLURM_JOB_ID.up; exec sleep 200)");
  environment_.emplace_back("WEFT_PROGRAM=" + (dir_ / "bin/weft").string());
  // Copies that share the nodes.
  const auto start = [&](const std::string& script, const std::string& deck) {
    std::string text = read_file(job_script(script));
    for (const std::string line : {"#SBATCH --exclusive\n", "#SBATCH --mem=0\n", "#SBATCH --signal=B:USR1@180\n"})
      text.erase(text.find(line), line.size());
    write_file(dir_ / script, text);
    return slurm(words("sbatch --parsable --output=log -N1") + Words{script, deck});
  };
  const Words jobs{start("slurm-srun.sh", "saves"), start("slurm-mpirun.sh", "saves"), start("slurm-srun.sh", "idle")};
  for (const std::string& job : jobs) {
    await([&] { return fs::exists(dir_ / (job + ".up")); });
    slurm({"scontrol", "update", "JobId=" + job, "EndTime=now+2"});
  }
  for (const std::string& job : jobs) {
    job_ = job;
    EXPECT_THAT(final_record(), HasSubstr(job == jobs.back() ? "Restarts=0" : "Restarts=1")) << log();
  }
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
                         testing::Values(std::pair("srun", "--batch --signal=USR1"),
                                         std::pair("mpirun", "--batch --signal=USR1")),
                         [](const auto& with) { return with.param.first; });

TEST_F(Slurm, AKilledRankFailsAJobThatMayNotStartAgain) {
  environment_.emplace_back("WEFT_RESTARTS=0");
  submit("slurm-srun.sh");
  kill(ranks_on("b").at(0), SIGKILL);
  EXPECT_THAT(final_record(), AllOf(HasSubstr("JobState=FAILED"), HasSubstr("Restarts=0"))) << log();
}

TEST_F(Slurm, SrunWithTheWrongPluginIsToldTheCure) {
  const std::string right = built_with("MPICH") ? "pmi2" : "pmix";
  for (const std::string plugin : {"none", "pmi2", "pmix"}) {
    if (plugin == right) continue;
    const Outcome outcome =
        execute(tool("slurm.sh") + Words{"srun", "-N2", "--mpi=" + plugin, weft_program(), "check", "--device", "cpu"});
    EXPECT_NE(outcome.exit_code, 0);
    const auto cure = HasSubstr("srun --mpi=" + right);
    // A task that MPI has left alone takes itself for rank 0, and so speaks too.
    EXPECT_THAT(outcome.messages(), AllOf(testing::Contains(cure), testing::Each(cure))) << outcome.all();
    if (plugin == "none") {
      EXPECT_EQ(outcome.messages().size(), 1);
    }
  }
}

TEST_P(SlurmScript, AfterSaveMayRunWeftAlone) {
  write_deck(2);
  write_script(dir_ / "score.sh", R"("$WEFT_PROGRAM" eval data --path "$1" --device cpu --threads 1 >score 2>&1)");
  job_ = slurm(words("sbatch --parsable --output=log") +
               Words{job_script("slurm-" + GetParam().first + ".sh"), kDeck, "--after-save", "./score.sh"});
  EXPECT_THAT(final_record(), HasSubstr("JobState=COMPLETED")) << log();
  EXPECT_THAT(read_file(dir_ / "score"), HasSubstr("erplexity"));
}

TEST_F(Slurm, HostsThatAreNamedGetTheirOwnRanksAndGpus) {
  write_mock_weft(dir_ / "weft", R"(echo "$(uname -n)|${CUDA_VISIBLE_DEVICES-unset}")");
  environment_.push_back("HYDRA_LAUNCHER_EXEC=" + tool("ssh.sh")[0]);
  const std::string output = slurm(words("env WEFT_PROGRAM=./weft salloc -N2 --ntasks-per-node=2") +
                                   Words{job_script("mpirun.sh")} + words("--host b,a --gpus b=4,5 check"));
  Words lines = split(output, '\n');
  std::erase_if(lines, [](const std::string& line) { return line.find('|') == line.npos; });
  EXPECT_THAT(lines, testing::UnorderedElementsAre("a|unset", "b|4,5", "b|4,5"));
}

}  // namespace
}  // namespace weft::test
