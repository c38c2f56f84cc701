// jobs/pbs.sh, on test hosts under mock_pbs.sh.

#include "cluster.hpp"
#include "core/text.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::UnorderedElementsAre;

class Pbs : public ClusterTest {
 protected:
  std::string host_names() const override { return "s a b"; }

  void SetUp() override {
    ClusterTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    set_up_pbs();
  }

  // Runs a command where users log in, and returns what it prints.
  std::string at_login(const Words& command) const {
    const Outcome outcome = execute(on("s") + command);
    if (outcome.exit_code != 0) throw Error("{} failed:\n{}", join(command, " "), outcome.all());
    return std::string(trim(outcome.output));
  }

  // Later options override these resources.
  static Words pbs_sh(const std::string& options, const Words& arguments = {"deck"}) {
    return Words{job_script("pbs.sh")} + words("-l select=2 -l walltime=100:09:00 " + options + " --") + arguments;
  }
  std::string submit(const std::string& options, const Words& arguments = {"deck"}) const {
    return at_login(pbs_sh(options, arguments));
  }

  Words ready_jobs() const { return words(join(split(at_login({"qselect"}), '\n'), " ")); }
  static Words running(const std::string& job) { return on("a") + Words{"pbs_mom", job}; }
  Outcome run_job(const std::string& job) const { return execute(running(job)); }
  std::string file_of(const std::string& job, const std::string& name) const {
    const Path file = dir_ / "pbs" / job / name;
    return fs::exists(file) ? read_file(file) : "";
  }
};

TEST_F(Pbs, SignalsAndQdelLoseNoWork) {
  write_deck(0);
  std::string job = submit("-l select=2:ncpus=2:mpiprocs=2", {kDeck, "--save-dir", "a run"});
  for (const std::string request : {"qsig -s URG", "qsig -s USR1", "qdel"}) {
    SCOPED_TRACE(request);
    Process mom(running(job), launch());
    mom.wait_until([&] { return file_of(job, "log").find("num_updates=") != std::string::npos; });
    at_login(words(request) + Words{job});
    const Outcome outcome = mom.finish();
    ASSERT_EQ(outcome.exit_code, 75) << outcome.all();
    const Words next = ready_jobs();
    ASSERT_EQ(next.size(), request == "qdel" ? 0 : 1) << outcome.all();
    if (!next.empty()) job = next[0];
  }
  const std::vector<Metric> ends = metrics("a run", "end");
  ASSERT_EQ(ends.size(), 3);
  const int64_t last_update = static_cast<int64_t>(ends[2]["num_updates"]) + 3;
  write_deck(last_update);
  const Outcome last = run_job(submit("", {kDeck, "--save-dir", "a run"}));
  EXPECT_EQ(last.exit_code, 0) << last.all();
  EXPECT_THAT(ready_jobs(), IsEmpty());
  EXPECT_EQ(metrics("a run", "start").at(0).fields.at("shard_sizes"), "[2,2]");
  EXPECT_EQ(metrics("a run", "update").size(), last_update);
  EXPECT_EQ(final_hash("a run"), hash_of_unbroken_run());
}

// The program is a script, found only on the submitter's PATH.
class PbsWithMockWeft : public Pbs {
 protected:
  void SetUp() override {
    Pbs::SetUp();
    if (IsSkipped() || HasFailure()) return;
    fs::copy(job_script("mpirun.sh"), dir_ / "bin/weft-mpirun");
    fs::create_directories(dir_ / "share/weft");
    fs::create_directory_symlink(source_dir() / "jobs", dir_ / "share/weft/jobs");
    environment_.emplace_back("WEFT_PROGRAM=weft");
  }

  void let_weft(const std::string& commands) const { write_mock_weft(dir_ / "bin/weft", commands); }
  void let_weft_wait() const {
    let_weft("trap 'exit 75' USR1 TERM; touch $(uname -n).up; while :; do sleep 0.1; done");
  }
  void await_ranks(Process& mom) const {
    mom.wait_until([&] { return fs::exists(dir_ / "a.up") && fs::exists(dir_ / "b.up"); });
  }

  // Each rank prints its host and this text, as the shell expands it. With 75 the chain goes on.
  void let_weft_show(const std::string& text, int exit_code = 0) const {
    let_weft(fmt::format(R"sh(echo "$(uname -n)|{}"; touch $PBS_JOBID.$(uname -n)
until [[ -e $PBS_JOBID.a && -e $PBS_JOBID.b ]]; do sleep 0.05; done; sleep 0.{}; exit {})sh",
                         text, exit_code == 0 ? 0 : 3, exit_code));
  }
  Words shown_by(const std::string& job) const {
    const Outcome outcome = run_job(job);
    Words lines = split(outcome.output, '\n');
    std::erase_if(lines, [](const std::string& line) { return line.find('|') != 1; });
    EXPECT_THAT(lines, Not(IsEmpty())) << outcome.all();
    return lines;
  }

  // A plain job, whose script does not matter.
  std::string waiting_job(const std::string& depend) const {
    return at_login({"qsub", "-W", "depend=" + depend, "/dev/null"});
  }
};

TEST_F(PbsWithMockWeft, KeepsItsOwnClock) {
  let_weft_wait();
  const Outcome outcome = run_job(submit("-l walltime=00:00:29 -v WEFT_SAVE_SECONDS=14"));
  EXPECT_EQ(outcome.exit_code, 75) << outcome.all();
  EXPECT_THAT(ready_jobs(), ElementsAre("2.s"));
}

// The ranks hang, and so hear neither the warning nor the TERM at the walltime.
TEST_F(PbsWithMockWeft, AJobThatHangsUntilItsWalltimeHasANextOneIfItHasSaved) {
  let_weft("trap '' USR1 TERM; echo '| INFO | weft | saved a in b (update 5, 1 MiB)'; exec sleep 99");
  const Outcome outcome = run_job(submit("-l walltime=00:00:15"));
  EXPECT_THAT(ready_jobs(), ElementsAre("2.s")) << outcome.all();
}

// As where a site insists on its own shell. That also shows that the mock's login shell is as frail as the real one.
TEST_F(PbsWithMockWeft, UrgNeedsNoHelpFromTheLoginShellAndNothingOutlivesAKilledJob) {
  let_weft_wait();
  submit("-S /bin/bash");
  for (const auto& [job, signal, exit_code] : {std::tuple("1.s", "URG", 75), std::tuple("2.s", "USR1", 138)}) {
    Process mom(running(job), launch());
    await_ranks(mom);
    const std::vector<pid_t> processes = mom.descendants();
    at_login({"qsig", "-s", signal, job});
    EXPECT_EQ(mom.finish().exit_code, exit_code) << mom.output();
    expect_all_gone(processes);
    for (const char* name : {"a.up", "b.up"}) fs::remove(dir_ / name);
  }
}

TEST_F(PbsWithMockWeft, EachRankJoinsTheJobInASessionOfItsOwn) {
  let_weft_show(R"sh($(($(ps -o sid= -p $$) == $$)) $(grep -cx "$(uname -n) $$" pbs/1.s/sessions))sh");
  EXPECT_THAT(shown_by(submit("-l select=2:mpiprocs=2")), UnorderedElementsAre("a|1 1", "a|1 1", "b|1 1", "b|1 1"));
}

TEST_F(PbsWithMockWeft, EveryJobHasTheSubmittersWordsVariablesAndUmask) {
  let_weft_show("$NCCL_X,$ONE,$TWO,$job,$(umask)", 75);
  at_login(words("env NCCL_X=exported ONE=old TWO=named sh -c") + Words{"umask 027; \"$@\"", "sh"} +
           pbs_sh(R"(-v 'ONE="$x, y",TWO' -v job=mine)", Words{kDeck} + awkward_words()));
  for (const char* job : {"1.s", "2.s"}) {
    EXPECT_THAT(shown_by(job),
                UnorderedElementsAre("a|exported,$x, y,named,mine,0027", "b|exported,$x, y,named,mine,0027"));
    EXPECT_THAT(file_of(job, "log"),
                HasSubstr("b" + as_mock_prints(Words{"train", "--input", kDeck} + awkward_words())));
  }
}

TEST_F(PbsWithMockWeft, RanksShareTheCoresThatWereAskedFor) {
  let_weft_show("$OMP_NUM_THREADS");
  EXPECT_THAT(shown_by(submit("-l select=1:ncpus=6:mpiprocs=2+1:ncpus=4:ompthreads=8")),
              UnorderedElementsAre("a|3", "a|3", "b|8"));
  EXPECT_THAT(shown_by(submit("-l select=1:ncpus=1:mpiprocs=2+1:ncpus=12")),
              UnorderedElementsAre("a|1", "a|1", "b|12"));
  EXPECT_THAT(shown_by(submit("-l select=2:ncpus=6 -v OMP_NUM_THREADS=5")), UnorderedElementsAre("a|5", "b|5"));
}

TEST_F(PbsWithMockWeft, ALaterJobKeepsTheLogsAndOnlyTheLastingOptions) {
  let_weft_show("", 75);
  at_login({"qsub", "/dev/null"});
  submit("-o log -a 1200 -z -q long -W depend=afterok:1.s,afterany:1.s,group_list=x,y,block=true");
  write_file(dir_ / "pbs/1.s/end", "0");
  for (const char* job : {"2.s", "3.s"}) shown_by(job);
  EXPECT_THAT(ready_jobs(), ElementsAre("4.s"));
  EXPECT_THAT(read_file(dir_ / "log"), HasSubstr("3.s is the next job"));
  EXPECT_THAT(read_file(dir_ / "log.after2"), HasSubstr("4.s is the next job"));
  EXPECT_THAT(file_of("4.s", "arguments"), HasSubstr("<-o><log.after3><-q><long><-W><group_list=x,y></"));
}

TEST_F(PbsWithMockWeft, JobsThatWaitForItWaitForTheWholeChain) {
  let_weft_show("", 75);
  submit("");
  const std::string on_success = waiting_job("afterok:1.s"), on_end = waiting_job("afterany:1.s");
  at_login({"qdel", waiting_job("afterok:1.s")});
  for (const auto& [job, next] : {std::pair("1.s", "5.s"), std::pair("5.s", "6.s")}) {
    shown_by(job);
    ASSERT_THAT(ready_jobs(), ElementsAre(next)) << file_of(job, "log");
  }
  let_weft_show("");
  shown_by("6.s");
  EXPECT_THAT(ready_jobs(), ElementsAre(on_success, on_end));
}

TEST_F(PbsWithMockWeft, AFailureLaterInTheChainReachesTheJobsThatWait) {
  let_weft_show("", 75);
  submit("");
  submit("");
  const std::string on_success = waiting_job("afterok:1.s"), on_failure = waiting_job("afternotok:2.s");
  for (const char* job : {"1.s", "2.s"}) shown_by(job);
  ASSERT_THAT(ready_jobs(), ElementsAre("5.s", "6.s"));
  let_weft_show("", 1);
  for (const char* job : {"5.s", "6.s"}) shown_by(job);
  EXPECT_THAT(ready_jobs(), ElementsAre(on_failure));
  EXPECT_EQ(file_of(on_success, "end"), "deleted\n");
}

TEST_F(PbsWithMockWeft, EachPartOfAnArrayCarriesOnByItself) {
  let_weft_show("$PBS_ARRAY_INDEX $4", 75);
  const std::string array = submit("-J 1-2 -o log", {"deck", "run^array_index^"});
  const std::string on_success = waiting_job("afterok:" + array);
  EXPECT_THAT(shown_by("1[2].s"), UnorderedElementsAre("a|2 run2", "b|2 run2"));
  shown_by("1[1].s");
  ASSERT_THAT(ready_jobs(), ElementsAre("3.s", "4.s"));
  let_weft_show("$PBS_ARRAY_INDEX $4");
  EXPECT_THAT(shown_by("3.s"), UnorderedElementsAre("a|2 run2", "b|2 run2"));
  EXPECT_THAT(ready_jobs(), ElementsAre("4.s"));
  EXPECT_THAT(shown_by("4.s"), UnorderedElementsAre("a|1 run1", "b|1 run1"));
  EXPECT_THAT(ready_jobs(), ElementsAre(on_success));
  for (const char* log : {"log.1", "log.2", "log.1.after1", "log.2.after1"}) EXPECT_TRUE(fs::exists(dir_ / log)) << log;
}

// The other tests go through the server's host.
TEST_F(PbsWithMockWeft, ANodeThatCannotReachTheServersHostSubmitsByItselfOrSaysWhy) {
  let_weft_show("", 75);
  fs::remove(dir_ / "bin/ssh");
  write_script(dir_ / "bin/ssh", "echo no route >&2; exit 255");
  EXPECT_THAT(run_job(submit("")).output,
              AllOf(HasSubstr("Bad UID"), HasSubstr("no route"), HasSubstr("Run the same command again")));
  write_file(dir_ / "pbs/flatuid", "");
  shown_by(submit(""));
  EXPECT_THAT(ready_jobs(), ElementsAre("3.s"));
}

TEST_F(PbsWithMockWeft, NodesWithoutSshNeedAnMpiThatPbsStarts) {
  let_weft("");
  write_script(dir_ / "bin/weft-mpirun", R"(echo "launched: $OMP_NUM_THREADS $*")");
  write_script(dir_ / "bin/ompi_info", "");
  const std::string options = "-l select=2:ncpus=6:mpiprocs=2 -v PRTE_MCA_plm_ssh_agent=false";
  const Outcome refused = run_job(submit(options));
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.output, AllOf(HasSubstr("`ssh b` must work"), Not(HasSubstr("launched"))));
  write_script(dir_ / "bin/ompi_info", "echo mca:plm:tm:version");
  EXPECT_EQ(run_job(submit(options)).output, "launched: 3 deck\n");
  write_script(dir_ / "bin/ompi_info", "");
  write_script(dir_ / "bin/prte_info", "echo 'MCA plm: tm (MCA v2.1.0)'");
  EXPECT_EQ(run_job(submit(options)).output, "launched: 3 deck\n");
}

TEST_F(PbsWithMockWeft, MistakesAreRefusedBeforeAnyJobIsSubmitted) {
  let_weft("");
  for (const auto& [arguments, cause] :
       {std::pair("-l select=1 deck", "put --"), std::pair("-l select=1 --", "put --"),
        std::pair("--lr 1 -- deck", "Weft's flags go after"), std::pair("-v NO_SUCH -- deck", "NO_SUCH"),
        std::pair("-v =1 -- deck", "NAME=VALUE"), std::pair("-v WEFT_SAVE_SECONDS=3m -- deck", "whole number"),
        std::pair("-v WEFT_RESTARTS=-1 -- deck", "WEFT_RESTARTS")}) {
    const Outcome outcome = execute(on("s") + Words{job_script("pbs.sh")} + words(arguments));
    EXPECT_EQ(outcome.exit_code, 2) << arguments;
    EXPECT_THAT(outcome.errors, HasSubstr(cause));
  }
  EXPECT_FALSE(fs::exists(dir_ / "pbs/count"));
}

// Each node has four GPUs, which PBS counts.
class PbsWithGpus : public PbsWithMockWeft {
 protected:
  void SetUp() override {
    PbsWithMockWeft::SetUp();
    if (IsSkipped() || HasFailure()) return;
    write_script(dir_ / "bin/nvidia-smi",
                 R"sh(for i in 0 1 2 3; do echo "GPU $i: X (UUID: GPU-$(uname -n)$i)"; done)sh");
    write_file(dir_ / "pbs/ngpus", "4");
    let_weft_show(kList);
  }

  static constexpr const char* kList = "${CUDA_VISIBLE_DEVICES-all}";
};

TEST_F(PbsWithGpus, EachHostGetsItsOwnListAndTheNextJobNoStaleOne) {
  write_file(dir_ / "pbs/hook.a", "0,1");
  write_file(dir_ / "pbs/hook.b", "GPU-b2,GPU-b3");
  let_weft_show(kList, 75);
  const std::string job = at_login(words("env CUDA_VISIBLE_DEVICES=3") + pbs_sh("-l select=2:ngpus=2"));
  EXPECT_THAT(shown_by(job), UnorderedElementsAre("a|0,1", "b|GPU-b2,GPU-b3"));

  for (const char* hook : {"pbs/hook.a", "pbs/hook.b"}) fs::remove(dir_ / hook);
  const Outcome unnamed = run_job("2.s");
  EXPECT_EQ(unnamed.exit_code, 2);
  EXPECT_THAT(unnamed.output, AllOf(HasSubstr("2 of the 4 GPUs on a"), HasSubstr("ngpus=4"), Not(HasSubstr("a|"))));
}

TEST_F(PbsWithGpus, WithoutAListItTakesOnlyGpusThatNoOtherJobCanHave) {
  EXPECT_THAT(shown_by(submit("-l select=1:ngpus=4+1:ncpus=1")),
              UnorderedElementsAre("a|GPU-a0,GPU-a1,GPU-a2,GPU-a3", "b|"));
  EXPECT_THAT(shown_by(submit("-l select=2:ngpus=1 -l place=excl")), UnorderedElementsAre("a|all", "b|all"));
  fs::remove(dir_ / "pbs/ngpus");
  EXPECT_THAT(shown_by(submit("-v CUDA_VISIBLE_DEVICES=2")), UnorderedElementsAre("a|2", "b|2"));
}

TEST_F(PbsWithGpus, RanksLearnOfTheGrantEvenWithNoList) {
  let_weft_show("$WEFT_GRANTED_GPUS");
  EXPECT_THAT(shown_by(submit("-l select=1:ngpus=1+1:ncpus=1 -l place=excl")), UnorderedElementsAre("a|1", "b|0"));
  const Outcome outcome =
      execute({"env", "WEFT_GRANTED_GPUS=1", "CUDA_VISIBLE_DEVICES=", environment("WEFT_PROGRAM"), "check"});
  EXPECT_THAT(outcome.all(), HasSubstr("the scheduler gave this job GPUs"));
}

TEST_F(PbsWithGpus, AJobThatCannotLearnItsGpusDoesNotStart) {
  const std::string job = submit("-l select=2:ngpus=4");
  fs::remove(dir_ / "bin/qstat");
  write_script(dir_ / "bin/qstat", "exit 1");
  const Outcome outcome = run_job(job);
  EXPECT_EQ(outcome.exit_code, 2);
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("gives no answer"), Not(HasSubstr("a|"))));
}

TEST_F(PbsWithGpus, TorqueListsThemInAFile) {
  write_file(dir_ / "gpus", "a-gpu3\na-gpu1\nb.example-gpu2\n");
  write_file(dir_ / "home/.bash_profile", "export PBS_GPUFILE=$HOME/../gpus\n");
  EXPECT_THAT(shown_by(submit("")), UnorderedElementsAre("a|3,1", "b|2"));
}

}  // namespace
}  // namespace weft::test
