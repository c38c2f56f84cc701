// --expert-parallel changes where experts are computed, and not the run. Also on the emulator.

#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// An expert is 23 blocks of 128, so the slices of a group of six ranks lie across its parts, and end in padding. Seven
// micro-batches leave a rank without one on every layout here.
constexpr const char* kMixture =
    "--arch mixtral --experts 4 --decoder-layers 2 --decoder-kv-heads 1 --activation-dropout 0 --dropout 0.1 "
    "--balance-loss 0.1 --lr 0.003 --batch-size 1 --batches-per-update 7 --no-epoch-checkpoints --validate-interval "
    "99 ";

class ExpertParallel : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(100); }

  static std::string command(const std::string& name, const std::string& flags) {
    return training(name, kMixture + flags);
  }

  void train(const std::string& name, const std::string& flags, const std::string& layout = "1", int parts = 1) const {
    succeed(command(name, fmt::format("{} --expert-parallel {}", flags, parts)), layout);
  }

  void expect_alike(const std::string& name, const std::string& reference, double tolerance = 1e-4) const {
    for (const auto& [kind, key] :
         {std::pair{"update", "loss"}, {"update", "gnorm"}, {"update", "balance_loss"}, {"valid", "loss"}}) {
      const std::vector<double> expected = column(metrics(reference, kind), key);
      const std::vector<double> actual = column(metrics(name, kind), key);
      ASSERT_FALSE(expected.empty());
      ASSERT_GE(actual.size(), expected.size());  // a run that was resumed has validated at each end
      for (size_t back = 1; back <= expected.size(); ++back) {
        const double value = *(expected.end() - static_cast<int64_t>(back));
        EXPECT_NEAR(*(actual.end() - static_cast<int64_t>(back)), value, tolerance * value) << name << " " << key;
      }
    }
  }

  // Makes the model `tied`, whose routers are zero. Ties go to the lower index, so all tokens take the first experts.
  void export_tied_routers(const std::string& flags) const {
    train("start", flags + " --max-update 1 --disable-validation --device cpu");
    succeed("export --path start/checkpoint_last.h5 --out tied");
    const Path weights = dir_ / "tied" / "model.safetensors";
    std::string file = read_file(weights);
    uint64_t size = 0;
    std::memcpy(&size, file.data(), sizeof size);
    const nlohmann::json header = nlohmann::json::parse(file.substr(sizeof size, size));
    for (const auto& [name, tensor] : header.items()) {
      if (!name.ends_with("gate.weight")) continue;
      const auto [begin, end] = tensor["data_offsets"].get<std::pair<size_t, size_t>>();
      file.replace(sizeof size + size + begin, end - begin, end - begin, '\0');
    }
    write_file(weights, file);
  }
};

TEST_F(ExpertParallel, TwentyUpdatesAgreeWithOneRank) {
  train("one", "--max-update 20");
  for (const auto& [layout, parts] : {std::pair{"1x4", 1}, {"1x4", 2}, {"1x4", 4}, {"2+6", 2}}) {
    const std::string name = fmt::format("{}_{}", layout, parts);
    train(name, "--max-update 20", layout, parts);
    expect_alike(name, "one");
  }
}

TEST_F(ExpertParallel, ARunSavedWithOneSizeResumesWithAnother) {
  train("unbroken", "--max-update 8");
  train("moved", "--max-update 2", "1x4", 4);
  train("moved", "--max-update 4", "1x6", 2);
  train("moved", "--max-update 6");
  train("moved", "--max-update 8", "2x2", 2);
  expect_alike("moved", "unbroken");
}

TEST_F(ExpertParallel, SavingMemoryOrTrafficChangesNothing) {
  train("one", "--max-update 3 --batches-per-update 13");
  int number = 0;
  for (const char* flags : {"--recompute blocks --reshard-after-forward --reduce-every micro-batch",
                            "--recompute cheap --no-reshard-after-forward --reduce-every update --unit-size matrix",
                            "--cpu-offload --recompute blocks --unit-size sublayer --reshard-after-forward"}) {
    const std::string name = std::to_string(++number);
    train(name, fmt::format("--max-update 3 --batches-per-update 13 {}", flags), "2+4", 2);
    expect_alike(name, "one");
  }
}

TEST_F(ExpertParallel, SixteenBitsFollowARunWithoutIt) {
  const std::string flags =
      "--max-update 3 --batches-per-update 13 --bf16 --state-precision bf16 --reduce-precision bf16";
  train("without", flags, "2+4");
  train("with", flags, "2+4", 2);
  expect_alike("with", "without", 0.02);
}

TEST_F(ExpertParallel, ServesFrozenExpertsAndExpertsAlone) {
  int number = 0;
  for (const char* flags : {"--freeze experts", "--freeze self_attn,router,*norm"}) {
    const std::string name = std::to_string(++number);
    train("one" + name, fmt::format("--max-update 3 {}", flags));
    train(name, fmt::format("--max-update 3 {}", flags), "2+4", 2);
    expect_alike(name, "one" + name);
  }
}

TEST_F(ExpertParallel, ServesAdapters) {
  train("base", "--max-update 1 --disable-validation");
  const std::string flags = "--finetune-from-model base/checkpoint_last.h5 --lora-rank 2 --max-update 3 ";
  train("one", flags);
  train("many", flags + "--context-parallel 2 --recompute blocks --cpu-offload", "1x4", 2);
  expect_alike("many", "one");
}

// The balancing loss is that of whole micro-batches, however they are shared.
TEST_F(ExpertParallel, WorksWithContextParallelism) {
  const std::string flags = "--max-update 4 --decoder-attention-heads 4 ";
  train("one", flags);
  for (const auto& [context, parts] : {std::pair{2, 1}, {2, 4}, {4, 2}}) {
    const std::string name = fmt::format("{}_{}", context, parts);
    train(name, fmt::format("{} --context-parallel {}", flags, context), "1x4", parts);
    expect_alike(name, "one");
  }
}

// Four kinds of communicator are in use, and the groups differ in their rounds. With the older NCCL they take turns.
TEST_F(ExpertParallel, NoScheduleOfAGpuBlocksOrChangesABit) {
  if (!device_flags().ends_with("cuda")) GTEST_SKIP() << "this is for the emulator";
  for (const auto& [schedule, version] : {std::pair{"latest", 22500}, {"earliest", 22809}}) {
    environment_ = {fmt::format("WEFT_EMULATOR_SCHEDULE={}", schedule),
                    fmt::format("WEFT_EMULATOR_NCCL_VERSION={}", version)};
    train(schedule, "--max-update 2 --batches-per-update 4 --disable-validation --context-parallel 2", "2+4", 2);
  }
  EXPECT_EQ(final_hash("latest"), final_hash("earliest"));
}

// Pairs share a micro-batch and threes share the experts, so only all six ranks of a group compute together.
TEST_F(ExpertParallel, AuditsChangeNoBitAndRaiseNoAlarm) {
  int number = 0;
  for (const auto& [layout, parts, more] :
       {std::tuple{"2+4", 2, "--recompute blocks"}, {"1x6", 3, "--experts 6 --context-parallel 2"}}) {
    const std::string name = std::to_string(++number);
    const std::string flags =
        fmt::format("--max-update 2 --disable-validation --expert-parallel {} {} --audit-interval ", parts, more);
    succeed(command("plain" + name, flags + "0"), layout);
    const Outcome audited = succeed(command(name, flags + "1"), layout);
    EXPECT_THAT(metrics(name, "update").back().fields.at("phases"), HasSubstr("audit"));
    EXPECT_THAT(audited.all(), testing::Not(HasSubstr("in the audit of")));
    EXPECT_EQ(final_hash(name), final_hash("plain" + name));
  }
}

// One rank gets the rows of all four, which takes four rounds. The others' experts get none.
TEST_F(ExpertParallel, AllTokensMayGoToOneExpert) {
  export_tied_routers("--active-experts 1");
  int number = 0;
  for (const char* more : {"router", "router --recompute blocks", "router,experts"}) {
    const std::string name = std::to_string(++number);
    const std::string flags =
        fmt::format("--active-experts 1 --finetune-from-model tied --max-update 3 --freeze {}", more);
    train("one" + name, flags);
    train(name, flags, "1x4", 4);
    EXPECT_THAT(column(metrics(name, "update"), "load_max"), Each(4));
    expect_alike(name, "one" + name);
  }
}

class ExpertParallelOnCpus : public ExpertParallel {};

// Muon rounds its matrices to bf16, which magnifies the order of a sum.
TEST_F(ExpertParallelOnCpus, ServesMuon) {
  train("one", "--max-update 3 --optimizer muon");
  train("many", "--max-update 3 --optimizer muon", "1x4", 2);
  expect_alike("many", "one", 1e-3);
}

TEST_F(ExpertParallelOnCpus, AStopSignalToOneRankLosesNoWork) {
  const std::string flags = "--log-interval 1 --batches-per-update 13 --validate-interval 99999 --save-interval 99999 ";
  Process job(weft_command(command("run", flags + "--expert-parallel 2"), "1x4"), launch());
  job.wait_for_output("num_updates=2,");
  kill(job.rank(3), SIGTERM);
  EXPECT_EQ(job.finish(60).exit_code, 75);
  const std::string to_the_end = fmt::format("{} --max-update {}", flags, metrics("run", "update").size() + 2);
  train("run", to_the_end, "1x4", 2);
  train("unbroken", to_the_end, "1x4", 2);
  EXPECT_EQ(final_hash("run"), final_hash("unbroken"));
}

TEST_F(ExpertParallelOnCpus, WhatCannotWorkIsRefusedWithTheCure) {
  const auto refusal = [&](const std::string& arguments, const std::string& layout) {
    const Outcome outcome = run(arguments, layout);
    EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
    return outcome.messages();
  };
  EXPECT_THAT(refusal(command("run", "--expert-parallel 3"), "1x4"),
              ElementsAre(AllOf(HasSubstr("the 4 experts"), HasSubstr("Give 2 or 4."))));
  EXPECT_THAT(refusal(command("run", "--expert-parallel 4"), "2+4"),
              ElementsAre(AllOf(HasSubstr("2+4"), HasSubstr("Give 2, or a --shard-size that is a multiple of 4."))));
  EXPECT_THAT(refusal(command("run", "--expert-parallel 2 --reproducible"), "1x2"),
              ElementsAre(HasSubstr("--reproducible cannot be given with --expert-parallel")));
  EXPECT_THAT(refusal(training("run", "--expert-parallel 2"), "1x2"), ElementsAre(HasSubstr("has none")));
  for (const char* other : {"eval data", "generate", "export"}) {
    EXPECT_THAT(refusal(fmt::format("{} --path none.h5 --expert-parallel 2", other), "1"),
                ElementsAre(HasSubstr("--expert-parallel")));
  }
}

}  // namespace
}  // namespace weft::test
