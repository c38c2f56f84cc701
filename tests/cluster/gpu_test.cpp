// weft check across test hosts, on the emulator.

#include "cluster.hpp"

namespace weft::test {
namespace {

using testing::ContainsRegex;

using EmulatedHosts = ClusterTest;

TEST_F(EmulatedHosts, CheckMeasuresNcclInsideAndBetweenNodes) {
  hosts({"rate", "100mbit"});
  const Outcome outcome = execute(on("a") + Words{job_script("mpirun.sh")} +
                                  words("--host a,b --gpus a=5 --gpus b=0,2 check --device cuda"));
  ASSERT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_THAT(outcome.output, ContainsRegex("NCCL inside nodes [^\n]*bit/s, ranks 1 and 2 on b\n"));
  EXPECT_THAT(outcome.output, ContainsRegex("NCCL between nodes [^\n]* (10.|[1-9].[.0-9]*) Mbit/s, a and b\n"));
  EXPECT_THAT(outcome.output, ContainsRegex("\nb +2 +[0-9]+ +[0-9]+ +2 "));  // ranks, cores, threads, GPUs
}

}  // namespace
}  // namespace weft::test
