// Audits in real runs. Those of AuditsOnDevice also run on the emulator.

#include <csignal>

#include "core/text.hpp"
#include "health/abort.hpp"
#include "health/incident.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr const char* kOnce = "1000000000000";  // as a period of faulty_devices.cpp

class Audits : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(); }

  std::string command(const std::string& name, const std::string& flags) const {
    std::string line = training(name, "--disable-validation --no-epoch-checkpoints " + flags);
    return line.replace(line.find("data"), 4, data_);
  }

  // The fault is as faulty_devices.cpp describes it.
  Outcome run_with(const std::string& fault, const std::string& name, const std::string& flags,
                   const std::string& layout) const {
    Words line = weft_command(command(name, flags), layout);
    line.at(layout == "1" ? 0 : 3) = WEFT_FAULTY_PROGRAM;
    return Process(line, {dir_.path(), {"WEFT_FAULT=" + fault}}).finish();
  }

  std::vector<Incident> incidents(const std::string& name) const { return read_record(dir_ / name).incidents; }

  void expect_blame(const Outcome& outcome, const std::string& name, const std::vector<int>& ranks, int64_t update,
                    int64_t sound) const {
    SCOPED_TRACE(name);
    EXPECT_EQ(outcome.exit_code, kExitFault) << outcome.all();
    EXPECT_THAT(outcome.errors,
                HasSubstr(fmt::format("{}rank {} (", ranks.size() > 1 ? "one of " : "weft: ", ranks[0])));
    ASSERT_EQ(incidents(name).size(), 1);
    const Incident incident = incidents(name).front();
    EXPECT_EQ(incident.kind, Incident::Kind::wrong_computation);
    EXPECT_EQ(incident.ranks, ranks);
    EXPECT_EQ(incident.update, update);
    EXPECT_EQ(incident.sound_update, sound);
  }

  // The updates after which, or in which, there was an audit.
  std::vector<int> audited(const std::string& name) const {
    std::vector<int> numbers;
    for (const Metric& update : metrics(name, "update")) {
      if (update.fields.at("phases").find("audit") != std::string::npos)
        numbers.push_back(static_cast<int>(update["num_updates"]));
    }
    return numbers;
  }

  // Returns the log of the run that has audits.
  std::string expect_no_effect(const std::string& flags, const std::string& layout, int interval = 1) {
    SCOPED_TRACE(layout + " " + flags);
    const std::string with = fmt::format("with{}", ++runs_), without = fmt::format("without{}", runs_);
    const Outcome outcome = succeed(command(with, fmt::format("{} --audit-interval {}", flags, interval)), layout);
    succeed(command(without, flags + " --audit-interval 0"), layout);
    EXPECT_EQ(final_hash(with), final_hash(without));
    for (const char* key : {"loss", "gnorm", "wpb"})
      EXPECT_EQ(column(metrics(with, "update"), key), column(metrics(without, "update"), key)) << key;
    EXPECT_THAT(audited(with), Not(IsEmpty()));
    EXPECT_THAT(audited(without), IsEmpty());
    EXPECT_THAT(outcome.all(), Not(HasSubstr("in the audit of")));
    return outcome.output;
  }

  // Text that is learnt at once, and among it a few samples of noise in every `period` lines.
  void prepare_poisoned_data(int lines, int period) const {
    std::string text;
    for (int line = 1; line <= lines; ++line) text += line % period == period / 2 ? sample_text(3, line) : "w1 w2 w3\n";
    std::filesystem::remove_all(dir_ / "data");
    write_file(dir_ / "train.txt", text);
    succeed("prep --trainpref train.txt --destdir data");
  }

  std::string data_ = "data";
  int runs_ = 0;
};

class AuditsOnDevice : public Audits {};

// A micro-batch of this model has 1.1 million results of forward matmuls.
TEST_F(AuditsOnDevice, ARankThatIsWrongOnceInAMillionIsNamedByTheNextAudit) {
  const std::string flags =
      "--decoder-layers 2 --decoder-ffn-embed-dim 2048 --batch-size 16 --audit-interval 2 --max-update 6";
  for (const auto& [layout, rank, more] : std::vector<std::tuple<std::string, int, std::string>>{
           {"1", 0, ""}, {"1x2", 1, " --bf16"}, {"2x1", 0, " --reproducible"}, {"1+2", 2, ""}}) {
    const Outcome outcome = run_with(fmt::format("{} forward 3 1000000 6", rank), layout, flags + more, layout);
    expect_blame(outcome, layout, {rank}, 4, 2);
  }
}

TEST_F(AuditsOnDevice, ChangeNoBit) {
  const std::string flags = "--max-update 3 --batches-per-update 5 ";
  expect_no_effect(flags + "--cpu-offload", "1+2");
  expect_no_effect(flags + "--bf16 --reduce-every update", "1x2");
}

TEST_F(AuditsOnDevice, AnUpdateThatIsNotFiniteOnAnyRankIsNotBlamedOnHardware) {
  const Outcome outcome = run(command("run", "--lr 1e30 --clip-norm 0 --max-update 9 --batches-per-update 4"), "1+2");
  EXPECT_EQ(outcome.exit_code, kExitFailure);
  EXPECT_THAT(
      outcome.output,
      HasSubstr("update 2 repeats to the bit on other ranks, so the cause is bad data or the model, not bad hardware"));
  EXPECT_THAT(outcome.errors, HasSubstr("of update 2 is not finite"));
}

TEST_F(AuditsOnDevice, APassingFaultThatSpoilsTheLossIsNotCalledBadData) {
  const Outcome outcome = run_with(fmt::format("1 forward 3 {} -1", kOnce), "run", "--max-update 5", "1x2");
  expect_blame(outcome, "run", {1}, 3, 0);
  EXPECT_THAT(outcome.all(), Not(HasSubstr("bad data")));
  EXPECT_FALSE(std::filesystem::exists(dir_ / "run/checkpoint_last.h5"));
}

TEST_F(Audits, APassingFaultInTheGradientIsUndoneWhereNoRankCanBeNamed) {
  const std::string fault = fmt::format("0 backward 3 {} -1", kOnce);
  const Outcome outcome = run_with(fault, "run", "--max-update 5", "2x1");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  ASSERT_EQ(incidents("run").size(), 1);
  EXPECT_THAT(incidents("run").front().ranks, IsEmpty());
  succeed(command("sound", "--max-update 5"), "2x1");
  EXPECT_EQ(final_hash("run"), final_hash("sound"));
  expect_blame(run_with(fault, "alone", "--max-update 5", "1"), "alone", {0}, 3, 0);
}

// The order of their sum is the library's, so one gradient that differs must not cost them the job.
TEST_F(Audits, TheOnlyTeamIsNotBlamedForItsSumAlone) {
  const std::string fault = fmt::format("0 backward 3 {} -1", kOnce);
  const Outcome outcome = run_with(fault, "run", "--context-parallel 2 --max-update 4", "1x2");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  ASSERT_EQ(incidents("run").size(), 1);
  EXPECT_THAT(incidents("run").front().ranks, IsEmpty());
}

TEST_F(Audits, TheSameWrongBitsAreOutvotedOrElseLeaveTwoSuspects) {
  const std::string flags = "--audit-interval 2 --max-update 4";
  expect_blame(run_with("1 backward 3 0 0", "three", flags, "1x3"), "three", {1}, 4, 2);
  expect_blame(run_with("1 backward 3 0 0", "two", flags, "2x1"), "two", {0, 1}, 4, 2);
  expect_blame(run_with("2 forward 3 0 -1", "in_spike", flags, "3x1"), "in_spike", {2}, 3, 2);
}

TEST_F(Audits, RanksThatShareMicroBatchesAreJudgedTogether) {
  const std::string flags = "--context-parallel 2 --max-update 4 --batches-per-update 3 ";
  EXPECT_THAT(expect_no_effect(flags, "2x2"), HasSubstr("teams with the same kind of processor compare gradients"));
  expect_blame(run_with("3 backward 3 1009 0", "two", flags + "--audit-interval 2", "1x4"), "two", {2, 3}, 4, 2);
  expect_blame(run_with("0 backward 3 1009 0", "one", flags + "--audit-interval 2", "1x2"), "one", {0, 1}, 4, 2);
  EXPECT_THAT(run(command("diverges", flags + "--lr 1e30 --clip-norm 0"), "2x2").output, HasSubstr("not bad hardware"));
}

TEST_F(Audits, NobodyIsBlamedWhereNoRankRepeats) {
  const Outcome outcome = run_with("-1 forward 1 1009 0", "run", "--audit-interval 2 --max-update 2", "1x2");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_THAT(outcome.output, HasSubstr("none is blamed"));
}

// Rank 1 has other kernels. Its fault makes sure that its bits differ, on any processor.
TEST_F(Audits, UnlikeProcessorsAreNotCompared) {
  const std::string arguments = command("run", "--audit-interval 1 --max-update 2");
  Words line = weft_command({{dir_.path(), arguments}, {dir_.path(), arguments}, {dir_.path(), arguments}});
  const std::string program = weft_command("").front();
  for (const char* kernels : {"packed", "onednn", "packed"}) {
    line.insert(line.erase(std::ranges::find(line, program)),
                {"env", fmt::format("WEFT_CPU_PRODUCTS={}", kernels), WEFT_FAULTY_PROGRAM});
  }
  const Outcome outcome = Process(line, {dir_.path(), {"WEFT_FAULT=1 forward 1 0 0"}}).finish();
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_THAT(outcome.output, HasSubstr("1 rank can only be compared with itself"));
  EXPECT_THAT(outcome.all(), Not(HasSubstr("in the audit of")));
}

TEST_F(Audits, ChangeNoBitInAnyMode) {
  const std::string flags = "--max-update 6 --batches-per-update 4 ";
  expect_no_effect(flags + "--reproducible --fp16", "1+2");
  expect_no_effect(flags + "--bf16 --state-precision bf16 --optimizer muon --recompute blocks", "2x1");
  expect_no_effect(flags + "--lora-rank 2 --unit-size matrix", "1x2");
  expect_no_effect(flags + "--local-updates 3 --local-updates-after 1 --wire-format int8 --save-interval-updates 2",
                   "1+2");
}

// So few tokens leave some experts with none, and some ranks with no micro-batch.
TEST_F(Audits, ChangeNoBitWithExpertsAndTellTheirDivergenceFromAFault) {
  const std::string flags =
      "--arch mixtral --experts 16 --decoder-layers 2 --decoder-kv-heads 1 --activation-dropout 0 "
      "--tokens-per-sample 4 --max-update 3 --batches-per-update 5 ";
  expect_no_effect(flags + "--bf16 --cpu-offload", "1+2");
  expect_no_effect(flags + "--expert-parallel 2", "2x2");
  EXPECT_THAT(run(command("diverges", flags + "--expert-parallel 2 --lr 1e30 --clip-norm 0"), "2x2").output,
              HasSubstr("not bad hardware"));
}

// A mix's micro-batches depend on all before them, so an audit takes it back.
TEST_F(Audits, ChangeNoBitInAMix) {
  write_file(dir_ / "other.txt", sample_text(200, 5));
  succeed("prep --trainpref other.txt --srcdict data/dict.txt --destdir other");
  data_ = "data:other";
  expect_no_effect("--max-update 5 --batches-per-update 4 --data-weights 3,1", "1+2", 2);
}

TEST_F(Audits, APoisonedBatchIsCalledBadDataAndChangesNoBit) {
  prepare_poisoned_data(1600, 1600);
  for (const auto& [flags, layout] : {std::pair{"--batches-per-update 4", "1+2"},
                                      {"--local-updates 7 --local-updates-after 2 --wire-format int8", "2x1"}}) {
    const std::string log = expect_no_effect(fmt::format("--max-epoch 2 {}", flags), layout, 500);
    EXPECT_THAT(log, HasSubstr("so the cause is bad data or the model"));
    EXPECT_THAT(log, HasSubstr("spiked"));
  }
}

TEST_F(Audits, FrequentSpikesAndRoutineOverflowsAreNotAllAudited) {
  prepare_poisoned_data(8000, 400);
  const Outcome spiky = succeed(command("spiky", "--max-update 450 --no-save --metrics-file spiky.jsonl"));
  const Words lines = split(spiky.output, '\n');
  const auto count = [&](const char* text) {
    return std::ranges::count_if(lines, [&](const std::string& line) { return line.find(text) != std::string::npos; });
  };
  EXPECT_EQ(count("repeats to the bit"), 4);
  EXPECT_GT(count("is not audited"), 0);

  const Outcome overflows = succeed(command("fp16", "--fp16 --fp16-init-scale 1048576 --max-update 2"));
  EXPECT_THAT(overflows.output, HasSubstr("overflow detected"));
  EXPECT_THAT(audited("fp16"), IsEmpty());
}

TEST_F(Audits, SavesAreAuditedWithinABudgetAndALaterLaunchKnowsHowFar) {
  const std::string flags = "--audit-interval 10 --save-interval-updates 3 ";
  succeed(command("run", flags + "--max-update 19"), "1x2");
  EXPECT_THAT(audited("run"), ElementsAre(6, 10, 12, 18, 19));
  expect_blame(run_with("0 forward 20 1009 0", "run", flags + "--max-update 30", "1x2"), "run", {0}, 20, 19);
}

TEST_F(Audits, TheResultOfALongRunIsAuditedThoughItsLastLaunchIsShort) {
  succeed(command("run", "--audit-interval 10 --max-update 11"), "1x2");
  expect_blame(run_with("1 forward 12 1009 0", "run", "--audit-interval 10 --max-update 12", "1x2"), "run", {1}, 12,
               11);
}

// The fault is there for its signal, which comes in the update that is to be audited.
TEST_F(Audits, AnAuditThatAStopLeftOutIsMadeUpFor) {
  const std::string flags = "--audit-interval 4 --max-update 6";
  EXPECT_EQ(run_with(fmt::format("0 forward 4 {} 0 {}", kOnce, SIGUSR1), "run", flags, "1").exit_code, kExitStopped);
  succeed(command("run", flags));
  EXPECT_THAT(audited("run"), ElementsAre(4, 5, 6)) << "the first ends as it begins, and the last is of the result";
}

// The signal comes with the first wrong result, when the update is past its last vote.
TEST_F(Audits, ASignalEndsAnAuditAndDropsItsUpdate) {
  const Outcome outcome = run_with(fmt::format("1 forward 3 {} -1 {}", kOnce, SIGUSR1), "run", "--max-update 5", "1x2");
  EXPECT_EQ(outcome.exit_code, kExitStopped) << outcome.all();
  EXPECT_THAT(outcome.output, HasSubstr("stopped at update 2"));
  succeed(command("run", "--max-update 5"), "1x2");
  succeed(command("sound", "--max-update 5"), "1x2");
  EXPECT_EQ(final_hash("run"), final_hash("sound"));
}

TEST_F(Audits, FiveThousandHealthyUpdatesRaiseNoAlarm) {
  const std::string flags = "--decoder-layers 1 --lr 0.003 --audit-interval 2 --max-update 5000 --save-interval 1000";
  const Outcome outcome = succeed(command("run", flags), "2x1");
  EXPECT_GE(audited("run").size(), 2500);
  EXPECT_THAT(outcome.all(), Not(HasSubstr("in the audit of")));
  EXPECT_THAT(incidents("run"), IsEmpty());
}

}  // namespace
}  // namespace weft::test
