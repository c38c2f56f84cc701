#include "cluster.hpp"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "core/text.hpp"

namespace weft::test {

namespace fs = std::filesystem;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string weft_program() {
  return environment("WEFT_PROGRAM", "weft");
}

bool built_with(const std::string& mpi) {
  static const std::string version = Process({weft_program(), "--version"}, {.folder = "/"}).finish().output;
  return version.find(" with " + mpi) != std::string::npos;
}

std::string job_script(const std::string& name) {
  return source_dir() / "jobs" / name;
}

void write_script(const Path& path, const std::string& body) {
  write_file(path, "#!/bin/bash\n" + body + "\n");
  fs::permissions(path, fs::perms::owner_all);
}

Words awkward_words() {
  return {
      "--adam-betas", "(0.9,  0.98)", "it's \"so\"", "\"quoted\"", "$(touch run) `x` $HOME", "*", "", "a\\b;c", "--"};
}

void write_mock_weft(const Path& path, const std::string& more, const std::string& version) {
  write_script(path, fmt::format(R"sh([[ $1 != --version ]] || exec echo weft {} with {} 0
# As Weft does, for a Hydra that forgets exit codes after a signal.
trap 'code=$?; [[ $code == 0 || -z $PMI_FD ]] || echo "cmd=abort exitcode=$code" >&"$PMI_FD"' EXIT
echo "$(uname -n) $(printf '<%s>' "$@")"
{})sh",
                                 version, built_with("MPICH") ? "MPICH" : "Open MPI", more));
}

std::string as_mock_prints(const Words& arguments) {
  return fmt::format(" <{}>\n", join(arguments, "><"));
}

void ClusterTest::SetUp() {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make test hosts";
  if (execute({"unshare", "--net", "--uts", "--mount", "true"}).exit_code != 0) {
    GTEST_SKIP() << "this system does not allow new namespaces";
  }
  if (execute({"sh", "-c", "PATH=$PATH:/usr/sbin; command -v ip"}).exit_code != 0) GTEST_SKIP() << "needs iproute2";

  // Without the settings that keep the other tests on one host, and those that the job scripts must not need.
  environment_ = words(fmt::format(
      "-u OMPI_MCA_oob_tcp_if_include -u OMPI_MCA_rmaps_base_oversubscribe -u OMPI_MCA_hwloc_base_binding_policy "
      "-u PRTE_MCA_rmaps_default_mapping_policy -u PRTE_MCA_hwloc_default_binding_policy "
      "-u OMPI_ALLOW_RUN_AS_ROOT -u OMPI_MCA_odls_base_sigkill_timeout -u SLURM_JOB_ID -u PBS_JOBID -u PBS_NODEFILE "
      "OMPI_MCA_btl=self,vader,tcp UCX_TLS=self,tcp WEFT_CLUSTER=test{0} WEFT_CLUSTER_OWNER={0}",
      getpid()));
  for (const char* agent : {"OMPI_MCA_plm_rsh_agent=", "HYDRA_LAUNCHER_EXEC="})
    environment_.push_back(agent + tool("ssh.sh")[0]);
  const Outcome up = execute(tool("hosts.sh") + words("up " + host_names()));
  if (up.exit_code != 0) {
    ASSERT_NE(environment("CI"), "true") << up.all();
    GTEST_SKIP() << "test hosts cannot be made here: " << up.all();
  }
  state_ = trim(hosts({"folder"}));
}

void ClusterTest::TearDown() {
  if (!state_.empty()) hosts({"down"});
}

std::string ClusterTest::hosts(const Words& arguments) const {
  const Outcome outcome = execute(tool("hosts.sh") + arguments);
  if (outcome.exit_code != 0) throw Error("hosts.sh {} failed:\n{}", join(arguments, " "), outcome.all());
  return outcome.output;
}

void ClusterTest::start_slurm() {
  if (execute(
          {"sh", "-c", "PATH=$PATH:/usr/sbin; for p in munged slurmctld slurmd sbatch; do command -v $p || exit; done"})
          .exit_code != 0) {
    ASSERT_NE(environment("CI"), "true") << "Slurm is not installed";
    GTEST_SKIP() << "needs Slurm: install the cluster_packages of jobs/packages.sh";
  }
  // Hydra would run it in place of srun.
  std::erase_if(environment_, [](const std::string& word) { return word.starts_with("HYDRA_LAUNCHER_EXEC="); });
  slurm({"up"});
}

std::string ClusterTest::slurm(const Words& command) const {
  const Outcome outcome = execute(tool("slurm.sh") + command);
  if (outcome.exit_code != 0) throw Error("{} failed:\n{}", join(command, " "), outcome.all());
  return std::string(trim(outcome.output));
}

void ClusterTest::set_up_pbs() {
  for (const char* folder : {"bin", "pbs", "home"}) fs::create_directory(dir_ / folder);
  for (const std::string& name :
       words("qsub qstat qalter qrls qsig qdel qselect pbsnodes pbs_tmrsh pbs_attach pbs_mom"))
    fs::create_symlink(tool("mock_pbs.sh")[0], dir_ / "bin" / name);
  fs::create_symlink(tool("ssh.sh")[0], dir_ / "bin/ssh");
  write_script(dir_ / "bin/nvidia-smi", "");
  write_file(dir_ / "home/.bash_profile", "PATH=/usr/bin:/bin\n");
  environment_ = Words{"-u", "CUDA_VISIBLE_DEVICES", "-u", "OMP_NUM_THREADS"} + environment_;
  environment_.push_back(fmt::format("PATH={}:{}", (dir_ / "bin").string(), environment("PATH")));
}

Words ClusterTest::tool(const std::string& name) {
  return {source_dir() / "tests/cluster" / name};
}

std::vector<pid_t> ClusterTest::ranks_on(const std::string& host) const {
  std::vector<pid_t> ranks;
  std::istringstream ids(hosts({"pids", host}));
  for (pid_t id = 0; ids >> id;) {
    std::string name;
    if (std::ifstream(fmt::format("/proc/{}/comm", id)) >> name && name == "weft") ranks.push_back(id);
  }
  return ranks;
}

void ClusterTest::write_deck(int64_t updates) const {
  if (!fs::exists(dir_ / "data")) prepare_data();
  write_file(dir_ / "new.deck", fmt::format(R"(data = data
arch = transformer_lm_gpt2_tiny
decoder-layers = 2
decoder-embed-dim = 24
decoder-ffn-embed-dim = 40
decoder-attention-heads = 2
tokens-per-sample = 16
batch-size = 2
batches-per-update = 17
lr = 0.01
clip-norm = 0.4
threads = 1
device = cpu
reproducible
disable-validation
no-epoch-checkpoints
save-interval = 9999
log-interval = 1
max-update = {}
)",
                                            updates > 0 ? updates : 1'000'000));
  fs::rename(dir_ / "new.deck", dir_ / kDeck);
}

std::string ClusterTest::hash_of_unbroken_run() const {
  const Outcome outcome = execute({weft_program(), "train", "--input", kDeck, "--save-dir", "unbroken"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  return final_hash("unbroken");
}

}  // namespace weft::test
