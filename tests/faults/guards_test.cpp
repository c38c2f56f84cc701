// A bit flips in the real program, and what a user then sees.

#include <fstream>
#include <nlohmann/json.hpp>

#include "health/abort.hpp"
#include "support/saving.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

using Guards = SavingTest;

TEST_F(Guards, AFlippedBitEndsTheJobAndTheRunGoesOnAsIfUnbroken) {
  Process job(weft_command(to_update(1'000'000), "2x1"), launch());
  job.wait_for_output("saved");
  const Outcome flip =
      Process({(source_dir() / "tests/faults/flip_bit.py").string(), std::to_string(job.rank(1))}, launch()).finish();
  if (flip.errors.find("PermissionError") != std::string::npos) GTEST_SKIP() << "may not trace a process";
  ASSERT_EQ(flip.exit_code, 0) << flip.all();
  const Outcome failed = job.finish();
  EXPECT_EQ(failed.exit_code, kExitFault);
  EXPECT_THAT(failed.errors, ContainsRegex("weights of rank 1 \\(" + host_name() + "\\) changed in memory"));

  const auto last = static_cast<int>(*updates_in("run").rbegin()) + 4;
  succeed(to_update(last));
  EXPECT_EQ(final_hash("run"), unbroken_hash(last));

  std::ofstream(dir_ / "run/incidents.jsonl", std::ios::app) << "[1]\n{\"kind\":\"dead ra";
  const Outcome status = succeed("status run");
  EXPECT_THAT(status.output, AllOf(HasSubstr("2 launches and 1 incident."),
                                   ContainsRegex("changed state +" + host_name() + " +0:[0-9]{2} +ended the job")));
  EXPECT_THAT(status.errors, ContainsRegex("incidents.jsonl, line [0-9]+: .* Lines left out: 2"));
  const nlohmann::json account = nlohmann::json::parse(succeed("status run --json").output)["account"];
  EXPECT_EQ(account["incidents"][0]["ranks"], nlohmann::json::array({1}));
  const double lost = account["incidents"][0]["lost_seconds"];
  EXPECT_GT(lost, 0);
  EXPECT_EQ(account["useful_seconds"], header_of("run/checkpoint_last.h5").progress.seconds);
  EXPECT_GT(account["held_seconds"], account["useful_seconds"].get<double>() + lost);
  succeed("report run");
  EXPECT_THAT(read_file(dir_ / "report.html"), HasSubstr("<td>changed state<td>" + host_name()));
}

}  // namespace
}  // namespace weft::test
