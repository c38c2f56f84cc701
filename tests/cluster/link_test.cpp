// What crosses the link between two test hosts.

#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "cluster.hpp"
#include "core/text.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kUpdates = 8;

class Link : public ClusterTest {
 protected:
  // A gradient of 6 MB, beside which starting a job sends little.
  static Words run_flags(const std::string& more) {
    return words(fmt::format(
        "data --arch gpt2 --decoder-layers 2 --decoder-embed-dim 256 --decoder-attention-heads 4 --tokens-per-sample 8 "
        "--max-target-positions 8 --batch-size 1 --threads 1 --device cpu --disable-validation --max-update {} {}",
        kUpdates, more));
  }

  Outcome train(const std::string& placement, const std::string& more) const {
    if (!std::filesystem::exists(dir_ / "data")) prepare_data();
    std::filesystem::remove_all(dir_ / "run");
    Outcome outcome = execute(tool("run.sh") + words(placement) + Words{weft_program(), "train"} + run_flags(more) +
                              words("--lr 0.001 --no-save --metrics-file run/metrics.jsonl"));
    EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
    return outcome;
  }

  // In both directions, by the interface's counters.
  double bytes_so_far() const {
    double received = 0;
    double sent = 0;
    std::istringstream(hosts({"bytes", "a"})) >> received >> sent;
    return received + sent;
  }
};

TEST_F(Link, OneGradientCrossesInAnUpdateAsReportedAndPlanned) {
  struct Case {
    int ranks_on_a;
    const char* flags;
    double gradients;  // each way, in an update
  };
  for (const auto& [ranks_on_a, flags, gradients] :
       {Case{2, "--update-freq 1", 1}, Case{2, "--update-freq 4", 1},
        Case{1, "--update-freq 2 --wire-format int8", 132.0 / 512},
        Case{1, "--wire-format bf16 --local-updates 2 --local-updates-after 0", 0.25}}) {
    SCOPED_TRACE(flags);
    const double before = bytes_so_far();
    train(fmt::format("-np {} --host a:{},b:2", ranks_on_a + 2, ranks_on_a), flags);
    const double counted = (bytes_so_far() - before) / kUpdates;

    const std::vector<double> bytes = column(metrics("run", "update"), "replica_bytes");
    const Outcome plan = execute(
        Words{weft_program(), "plan"} + run_flags(flags) +
        words(fmt::format("--json --nodes 1 --ranks-per-node {} --shard-size {},2", ranks_on_a + 2, ranks_on_a)));
    ASSERT_EQ(plan.exit_code, 0) << plan.all();
    EXPECT_NEAR(std::accumulate(bytes.begin(), bytes.end(), 0.0) / kUpdates / counted, 1, 0.05);
    EXPECT_NEAR(nlohmann::json::parse(plan.output).at("replica_bytes").get<double>() / counted, 1, 0.05);
    EXPECT_NEAR(2 * gradients * sizeof(float) * metrics("run", "start").at(0)["parameters"] / counted, 1, 0.05);
  }
}

TEST_F(Link, WaitingForItIsReportedOnceWithTheFlagsThatHelp) {
  hosts({"rate", "50mbit"});
  const auto hints = [&](const std::string& flags) {
    Words lines = split(train("-np 2 --host a,b", "--decoder-layers 1 --decoder-embed-dim 128 " + flags).all(), '\n');
    std::erase_if(lines, [](const std::string& line) { return line.find("waiting for the network") == line.npos; });
    return lines;
  };
  EXPECT_THAT(hints(""), ElementsAre(AllOf(HasSubstr("--wire-format int8"), HasSubstr("--local-updates"))));
  EXPECT_THAT(hints("--shard-size world"), ElementsAre(HasSubstr("--shard-size node")));
}

TEST_F(Link, SeveralReplicasOnANodeAreToldToShard) {
  hosts({"rate", "50mbit"});
  EXPECT_THAT(train("-np 4 --host a:2,b:2", "--decoder-layers 1 --decoder-embed-dim 64 --shard-size auto").output,
              AllOf(HasSubstr("up to 2 replicas on a node"), HasSubstr("would help: --shard-size node")));
}

}  // namespace
}  // namespace weft::test
