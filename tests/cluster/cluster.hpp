#pragma once

#include <string>

#include "support/program.hpp"

namespace weft::test {

Words operator+(Words first, const Words& second);

std::string weft_program();
bool built_with(const std::string& mpi);          // "MPICH", "Open MPI" or "Open MPI 4"
std::string job_script(const std::string& name);  // in jobs/
void write_script(const Path& path, const std::string& body);

// Words that a careless script would split, expand or run.
Words awkward_words();

// A stand-in for weft that answers --version, with weft's MPI, and otherwise prints `<WORD>` for each argument and runs
// `more`.
void write_mock_weft(const Path& path, const std::string& more = "", const std::string& version = "1");
std::string as_mock_prints(const Words& arguments);

// Test hosts for the length of one test, which is skipped if they cannot be made.
class ClusterTest : public ProgramTest {
 protected:
  void SetUp() override;
  void TearDown() override;
  virtual std::string host_names() const { return "a b"; }

  // Runs hosts.sh, which must succeed, and returns what it prints.
  std::string hosts(const Words& arguments) const;

  // For SetUp(). The first skips the test if Slurm is not installed, and the second puts mock_pbs.sh on PATH.
  void start_slurm();
  void set_up_pbs();
  std::string slurm(const Words& command) const;  // as hosts(), for slurm.sh

  static Words tool(const std::string& name);  // in tests/cluster/
  static Words on(const std::string& host) { return tool("hosts.sh") + Words{"on", host}; }
  Outcome execute(const Words& command) const { return Process(command, launch()).finish(); }

  // A folder that is a different one on each host, and where this host's can be seen from outside.
  Path local() const { return state_ / "local"; }
  Path disk_of(const std::string& host) const { return state_ / "disks" / host; }

  // The processes of Weft on a host.
  std::vector<pid_t> ranks_on(const std::string& host) const;

  // A tiny run that gives the same bits on any layout. It is endless if `updates` is 0.
  static constexpr const char* kDeck = "my run's deck";
  void write_deck(int64_t updates) const;
  std::string hash_of_unbroken_run() const;  // of the deck, on one rank

 private:
  Path state_;
};

}  // namespace weft::test
