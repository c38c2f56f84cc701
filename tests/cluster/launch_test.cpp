// Launching, as far as one host can show it.

#include <csignal>

#include "cluster.hpp"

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
  Outcome check_on_two_ranks() const { return execute(script() + words("--host localhost:2 check --device cpu")); }
};

TEST_F(Launching, TheScriptRefusesMistakesBeforeItStartsAnything) {
  write_file(dir_ / "empty", "# nobody\n");
  for (const auto& [arguments, cure] :
       std::vector<std::pair<std::string, std::string>>{{"", "give a deck"},
                                                        {"--lr 1 deck", "go after the deck"},
                                                        {"--host", "lacks its value"},
                                                        {"--host localhost:x deck", "not a number of ranks"},
                                                        {"--host localhost:0 deck", "not a number of ranks"},
                                                        {"--host 'localhost;true' deck", "not a host's name"},
                                                        {"--hostfile absent deck", "cannot be read"},
                                                        {"--hostfile empty deck", "names no host"},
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

TEST_F(Launching, AJobSmallerThanItsLauncherMeantIsRefused) {
  environment_ = {"WORLD_SIZE=8"};
  EXPECT_THAT(check_on_two_ranks().messages(), ElementsAre(HasSubstr("mpirun -np 8")));
  environment_ = {"PMI_RANK=0", "PMI_SIZE=4"};  // as MPICH's mpirun sets them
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

}  // namespace
}  // namespace weft::test
