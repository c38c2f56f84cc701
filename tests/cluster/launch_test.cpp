// Launching, as far as one host can show it.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>

#include "cluster.hpp"
#include "core/text.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Launching : public ProgramTest {
 protected:
  static Words script() { return {job_script("mpirun.sh")}; }
  Outcome execute(const Words& command) const { return Process(command, launch()).finish(); }
  Outcome check_on_two_ranks() const { return execute(script() + words("--host localhost:2 check --cpu --threads 1")); }
};

TEST_F(Launching, TheSlurmScriptLetsEachRankOpenAllGpusOfItsNode) {
  write_file(dir_ / "srun", "#!/bin/sh\necho \"$@\" >flags\n");
  ASSERT_EQ(chmod((dir_ / "srun").c_str(), 0755), 0);
  const auto flags_with = [&](const std::string& variable) {
    execute({"env", "PATH=" + dir_.path().string() + ":" + environment("PATH"), "SLURM_JOB_ID=1", variable,
             "SLURM_CPUS_PER_TASK=4", job_script("slurm-srun.sh"), "check"});
    return read_file(dir_ / "flags");
  };
  EXPECT_THAT(flags_with("SLURM_GPUS_PER_TASK=1"), HasSubstr("--gpu-bind=none --cpu-bind=none"));
  EXPECT_THAT(flags_with("SLURM_GPUS_PER_TASK="), Not(HasSubstr("-bind")));
}

TEST_F(Launching, TheScriptRefusesMistakesBeforeItStartsAnything) {
  write_file(dir_ / "empty", "# nobody\n");
  write_file(dir_ / "unfinished", "\xEF\xBB\xBFone slots = 2 max_slots=4\r# and\rtwo:2\r\nthree slots=");
  for (const auto& [arguments, cure] :
       std::vector<std::pair<std::string, std::string>>{{"", "give a deck"},
                                                        {"--lr 1 deck", "go after the deck"},
                                                        {"--host", "lacks its value"},
                                                        {"--host localhost:x deck", "not a number of ranks"},
                                                        {"--host localhost:0 deck", "not a number of ranks"},
                                                        {"--host 'localhost;true' deck", "not a host's name"},
                                                        {"--hostfile absent deck", "cannot be read"},
                                                        {"--hostfile empty deck", "names no host"},
                                                        {"--hostfile unfinished deck", "unfinished, line 4"},
                                                        {"--host localhost --gpus other=0 deck", "--gpus names other"},
                                                        {"--gpus 0,1 deck", "NAME=LIST"},
                                                        {"deck --flag :", "--FLAG=:"}}) {
    const Outcome outcome = execute(script() + words(arguments));
    EXPECT_EQ(outcome.exit_code, 2) << arguments;
    EXPECT_THAT(outcome.errors, HasSubstr(cure));
  }
  const Outcome outcome = execute(script() + words("absent.deck"));
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("absent.deck")));
}

TEST_F(Launching, TheLauncherFindsTheProgramBesideItAndSavesOnTerm) {
  prepare_data();
  environment_ = {"-u", "WEFT_PROGRAM"};
  Process job(Words{weft_program() + "-mpirun", "--host", "localhost:2"} + words(training("run", "--log-interval 1")),
              launch());
  job.wait_for_output("num_updates=2,");
  kill(job.pid(), SIGTERM);
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.exit_code, 75) << outcome.all();
  EXPECT_THAT(outcome.output, HasSubstr("stopped by SIGUSR1"));
  EXPECT_EQ(metrics("run", "start").at(0)["ranks"], 2);
}

// The script runs two ranks, from a line of bash in which it is "$@".
class ScriptOutput : public Launching {
 protected:
  void SetUp() override { prepare_data(); }

  static Words in_shell(const std::string& line, const std::string& flags) {
    return Words{"bash", "-o", "pipefail", "-c", line, "bash"} + script() + words("--host localhost:2") +
           words(training("run", "--log-interval 1 --disable-validation --save-interval 9999 " + flags));
  }
  void expect_saved(Process& job, int exit_code) const {
    EXPECT_EQ(job.finish(50).exit_code, exit_code);
    EXPECT_TRUE(std::filesystem::exists(dir_ / "run/checkpoint_last.h5"));
  }
};

TEST_F(ScriptOutput, ThatIsClosedDoesNotEndTheJob) {
  Process job(in_shell(R"("$@" 2>&1 | true)", "--max-update 20"), launch());
  expect_saved(job, 0);
}

TEST_F(ScriptOutput, ThatIsBlockedDoesNotHoldUpAStopAndIsReadLater) {
  mkfifo((dir_ / "pipe").c_str(), 0600);
  const Handle<int, ::close> pipe(::open((dir_ / "pipe").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  ASSERT_GT(fcntl(pipe.get(), F_SETPIPE_SZ, 4096), 0);
  Process job(in_shell(R"(exec "$@" >pipe)", ""), launch());
  job.wait_until([&] { return metrics("run", "update").size() > 100; });
  kill(job.pid(), SIGHUP);
  expect_saved(job, 75);
  EXPECT_THAT(Process(words("cat pipe"), launch()).finish(50).output,
              AllOf(HasSubstr("num_updates=100,"), HasSubstr("stopped by SIGUSR1")));
}

TEST_F(ScriptOutput, OnATerminalHasAProgressBarAndSavesOnAHangUp) {
  Handle<int, ::close> terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  Process job(in_shell(fmt::format(R"(exec setsid --ctty "$@" <>{} >&0 2>&0)", ptsname(terminal.get())), ""), launch());
  std::string shown;
  job.wait_until([&] {
    std::string piece(4096, '\0');
    shown.append(piece, 0, std::max<ssize_t>(::read(terminal.get(), piece.data(), piece.size()), 0));
    return shown.find(" left\033[K") != std::string::npos;
  });
  terminal = {};
  expect_saved(job, 75);
}

TEST_F(Launching, TheScriptEndsAnMpirunThatHangsAndHasLostItsNoticeOfTheAbort) {
  write_script(dir_ / "mpirun", R"([[ $1 != --version ]] || exec "$WEFT_MPIEXEC" --version
echo "      It has stopped, or its link is down, so rank 0 (a) ends the job." >&2
exec sleep 600)");
  environment_ = {fmt::format("PATH={}:{}", dir_.path().string(), environment("PATH"))};
  const Outcome outcome = Process(script() + words("--host localhost:2 deck"), launch()).finish(40);
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("mpirun hung"));
}

TEST_F(Launching, AJobSmallerThanItsLauncherMeantIsRefused) {
  environment_ = {"WORLD_SIZE=8"};
  EXPECT_THAT(check_on_two_ranks().messages(), ElementsAre(HasSubstr("mpirun -np 8")));
  // As the mpirun of the other family sets them.
  environment_ = words(built_with("MPICH") ? "PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=4" : "PMI_RANK=0 PMI_SIZE=4");
  const Outcome outcome = run("check --device cpu");
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("another MPI")));
}

TEST_F(Launching, HostsOfPbsThatStayIdleAreReported) {
  environment_ = {"PBS_NODEFILE=nodes", "WORLD_SIZE=2"};
  write_file(dir_ / "nodes", "one\ntwo\n");
  EXPECT_THAT(check_on_two_ranks().errors, HasSubstr("--hostfile $PBS_NODEFILE"));
  write_file(dir_ / "nodes", "one\none\n");
  const Outcome outcome = check_on_two_ranks();
  EXPECT_THAT(outcome.all(), AllOf(Not(HasSubstr("PBS")), HasSubstr("MPI inside nodes"), HasSubstr("shared by all")));
  EXPECT_THAT(files_in("."), ElementsAre("nodes"));
}

TEST_F(Launching, CheckFailsOnASaveFolderThatCannotBeWritten) {
  write_file(dir_ / "file", "");
  const Outcome outcome = run("check --device cpu --json --save-dir file/run");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.output, AllOf(HasSubstr(R"("writable":false)"), HasSubstr(R"("passed":false)")));
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("--save-dir")));
}

TEST_F(Launching, ACopyOfTheScriptFindsItsPartsBesideTheProgram) {
  std::filesystem::copy(job_script("mpirun.sh"), dir_ / "copy.sh");
  const Outcome outcome = execute({"./copy.sh", "--help"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
}

// sbatch reads its options only up to the first command.
TEST_F(Launching, TheSlurmScriptsAskForTheirWarning) {
  for (const char* name : {"slurm-srun.sh", "slurm-mpirun.sh"}) {
    Words head = split(read_file(job_script(name)), '\n');
    head.erase(std::ranges::find_if(head, [](const std::string& line) { return !line.starts_with('#'); }), head.end());
    EXPECT_THAT(head, testing::Contains("#SBATCH --signal=B:USR1@180"));
    EXPECT_THAT(head, testing::Contains("#SBATCH --requeue"));
    EXPECT_THAT(head, testing::Contains("#SBATCH --no-kill"));
  }
}

// The scheduler's commands are mocks that print their arguments.
class MockScheduler : public Launching {
 protected:
  void SetUp() override {
    std::filesystem::create_directory(dir_ / "bin");
    environment_ = {fmt::format("PATH={}:{}", (dir_ / "bin").string(), environment("PATH"))};
    for (const std::string name : {"scontrol", "qsub"}) mock(name, fmt::format("echo {} \"$@\"", name));
    mock("mpirun", R"([[ $1 != --version ]] || exec "$WEFT_MPIEXEC" --version; echo mpirun "$@")");
    mock("ompi_info", "");
    mock("srun", "exec weft-mpirun");
  }

  void mock(const std::string& name, const std::string& body) const { write_script(dir_ / "bin" / name, body); }
  Outcome job(const std::string& name, const std::string& variables) const {
    return execute(words("env " + variables) + Words{job_script(name), "deck"});
  }
};

TEST_F(MockScheduler, OnlyTheTaskItselfIsRequeuedAndOnlyAfterAnUpdate) {
  mock("weft", "");
  const std::string array = "WEFT_PROGRAM=weft SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=3";
  const std::string pbs = "WEFT_PROGRAM=weft PBS_NODEFILE=nodes PBS_WALLTIME=999";
  prepare_data();
  const Outcome idle = run(training("run", "--stop-time-hours 1e-9"));
  write_file(dir_ / "idle.log", idle.output);
  for (const auto& [name, variables, next] :
       {std::tuple("slurm-srun.sh", array, "scontrol requeue 7_3\n"),
        std::tuple("slurm-mpirun.sh", array, "scontrol requeue 7_3\n"), std::tuple("pbs.sh", pbs, "qsub -v")}) {
    SCOPED_TRACE(name);
    mock("weft-mpirun", "echo stopped; exit 75");
    EXPECT_THAT(job(name, variables).output, testing::StartsWith(fmt::format("stopped\n{}", next)));
    mock("weft-mpirun", "cat idle.log; exit 75");
    const Outcome outcome = job(name, variables);
    EXPECT_EQ(outcome.exit_code, 75);
    EXPECT_EQ(outcome.output, idle.output);
    EXPECT_THAT(outcome.errors, HasSubstr("finished no update"));
  }
}

TEST_F(MockScheduler, AnOutputThatIsClosedOrFullDoesNotReachTheLauncher) {
  mock("weft", "");
  mock("scontrol", "touch requeued");
  mock("qsub", "touch requeued");
  for (const std::string name : {"slurm-srun.sh", "slurm-mpirun.sh", "pbs.sh"}) {
    for (const auto& [streams, last_line] :
         {std::pair("2>&1 | true", "this launch finished no update"), std::pair("&>/dev/full", "stopped")}) {
      SCOPED_TRACE(name + " " + streams);
      mock("weft-mpirun", fmt::format("seq 100000 && echo {} && exit 75", last_line));
      const Outcome outcome = execute(
          words("env WEFT_PROGRAM=weft SLURM_JOB_ID=7 PBS_NODEFILE=nodes PBS_WALLTIME=999 bash -o pipefail -c") +
          Words{fmt::format(R"("$0" deck {})", streams), job_script(name)});
      EXPECT_EQ(outcome.exit_code, 75);
      EXPECT_EQ(std::filesystem::remove(dir_ / "requeued"), last_line == std::string("stopped"));
    }
  }
}

TEST_F(MockScheduler, RanksAreCountedByTheVisibleGpus) {
  mock("nvidia-smi", "printf 'GPU %s\\n' 0 1 2 3");
  for (const auto& [variable, ranks] :
       {std::pair("-u CUDA_VISIBLE_DEVICES", 4), std::pair("CUDA_VISIBLE_DEVICES=1,3", 2),
        std::pair("CUDA_VISIBLE_DEVICES=", 1)}) {
    EXPECT_THAT(job("mpirun.sh", fmt::format("-u SLURM_JOB_ID -u PBS_JOBID {}", variable)).output,
                HasSubstr(fmt::format(" -np {} ", ranks)));
  }
}

}  // namespace
}  // namespace weft::test
