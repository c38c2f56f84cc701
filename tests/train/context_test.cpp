// The whole program with --context-parallel. The cases of ContextOnDevice run on the emulator too.

#include <csignal>

#include "core/text.hpp"
#include "support/plans.hpp"
#include "support/refusal.hpp"
#include "support/sanitizers.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;

class Context : public WithRefusals<PlanTest> {
 protected:
  void SetUp() override { prepare_data(100); }

  static bool on_gpu() { return device_flags().ends_with("cuda"); }

  // Packed documents, with every kind of dropout and fewer key heads than four ranks.
  static std::string train(const std::string& save_dir, int parts, const std::string& more) {
    return fmt::format(
        "train data --arch gemma3 --decoder-layers 2 --decoder-embed-dim 16 --decoder-ffn-embed-dim 24 "
        "--decoder-attention-heads 4 --decoder-kv-heads 2 --decoder-head-dim 8 --sliding-window 5 --dropout 0.1 "
        "--attention-dropout 0.1 --isolate-documents --tokens-per-sample 23 --batch-size 1 --batches-per-update 3 "
        "--lr 0.003 --clip-norm 1 --threads 1 --no-epoch-checkpoints {} --save-dir {} --context-parallel {} {}",
        device_flags(), save_dir, parts, more);
  }

  void expect_alike(const std::string& run, const std::string& other, double tolerance = 1e-4) const {
    const auto expect = [&](const char* kind, const char* key, double within) {
      const std::vector<double> expected = column(metrics(other, kind), key);
      EXPECT_THAT(expected, Not(testing::IsEmpty()));
      EXPECT_THAT(column(metrics(run, kind), key), Pointwise(DoubleNear(within), expected)) << run << ": " << key;
    };
    for (const char* key : {"loss", "gnorm"}) expect("update", key, tolerance);
    for (const char* key : {"wpb", "bsz"}) expect("update", key, 0);
    expect("valid", "loss", tolerance);
    expect("valid", "tokens", 0);
  }
};
using ContextOnDevice = Context;

TEST_F(ContextOnDevice, LossesAgreeForAnySizeAndLayout) {
  succeed(train("one", 1, "--max-update 20"));
  ASSERT_EQ(metrics("one", "update").size(), 20);
  std::vector<std::pair<int, std::string>> jobs{{2, "2+4"}, {4, "1x4"}};
  if (!on_gpu()) jobs.insert(jobs.end(), {{2, "1x2"}, {4, "4+8"}});
  for (const auto& [parts, layout] : jobs) {
    EXPECT_THAT(succeed(train(layout, parts, "--max-update 20"), layout).output,
                HasSubstr(fmt::format("{} ranks share each micro-batch", parts)));
    expect_alike(layout, "one");
  }
}

TEST_F(ContextOnDevice, ReproducibleGivesOneHashOnAnyLayoutAndAcrossAResume) {
  const std::string flags = "--reproducible --bf16 --checkpoint-activations --max-update ";
  succeed(train("pair", 2, flags + "4"), "1x2");
  succeed(train("resumed", 2, flags + "2"), "1x4");
  EXPECT_NE(final_hash("resumed"), final_hash("pair"));
  EXPECT_THAT(succeed(train("resumed", 2, flags + "4"), "4+2").output, Not(HasSubstr("bits")));
  EXPECT_EQ(final_hash("resumed"), final_hash("pair"));
}

TEST_F(Context, ARunResumesWithAnotherSize) {
  succeed(train("one", 1, "--max-update 6 --validate-interval-updates 2"));
  succeed(train("run", 2, "--max-update 2"), "1x2");
  EXPECT_THAT(succeed(train("run", 4, "--max-update 4"), "1x4").output,
              HasSubstr("with --context-parallel 4 in place of 2, the run has the same samples and dropout"));
  succeed(train("run", 1, "--max-update 6"));
  expect_alike("run", "one");
}

TEST_F(Context, AnUpdateKeepsItsDefaultSize) {
  succeed(training("plain", "--max-update 3"), "1x2");
  succeed(training("shared", "--max-update 3 --context-parallel 2"), "1x2");
  expect_alike("shared", "plain");
}

TEST_F(ContextOnDevice, MicroBatchesMayHaveFewerTokensThanRanks) {
  const std::string flags = "--tokens-per-sample 3 --max-update 3 --valid-subset tiny";
  write_file(dir_ / "tiny.txt", "w1 w2 w3\n");
  succeed("prep --validpref tiny.txt --srcdict data/dict.txt --destdir tiny");
  fs::copy(dir_ / "tiny/valid.h5", dir_ / "data/tiny.h5");
  succeed(train("one", 1, flags));
  succeed(train("four", 4, flags), "1x4");
  expect_alike("four", "one");
}

TEST_F(ContextOnDevice, ServesAdaptersOffloadAndSlowLinks) {
  succeed(train("base", 1, "--max-update 1"));
  const std::string flags =
      "--finetune-from-model base/checkpoint_last.h5 --lora-rank 2 --lora-dropout 0.1 --recompute cheap --cpu-offload "
      "--local-updates 2 --local-updates-after 0 --batches-per-update 2 --max-update 4";
  succeed(train("plain", 1, flags), "2x1");
  succeed(train("shared", 2, flags), "2x2");
  expect_alike("shared", "plain");
}

TEST_F(Context, CountsEachCorpusOfAMixOnce) {
  write_file(dir_ / "more.txt", sample_text(30, 3));
  succeed("prep --trainpref more.txt --validpref more.txt --srcdict data/dict.txt --destdir more");
  const auto mixing = [](const std::string& save_dir, int parts) {
    return train(save_dir, parts, "--data-weights 1,2 --max-update 3").replace(0, 10, "train data:more");
  };
  succeed(mixing("one", 1));
  succeed(mixing("two", 2), "1x2");
  expect_alike("two", "one");
  EXPECT_EQ(metrics("two", "update").back().fields.at("tokens_by_corpus"),
            metrics("one", "update").back().fields.at("tokens_by_corpus"));
}

// The target is the source, and beam search takes each sentence on one rank.
TEST_F(ContextOnDevice, ServesTranslation) {
  for (const char* side : {"xx", "yy"}) {
    fs::copy(dir_ / "train.txt", dir_ / fmt::format("train.{}", side));
    write_file(dir_ / fmt::format("valid.{}", side), sample_text(4, 2));
  }
  succeed("prep -s xx -t yy --trainpref train --validpref valid --destdir pairs");
  const auto translating = [](const std::string& save_dir, int parts) {
    return fmt::format(
        "train pairs --arch transformer_tiny --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-layers 1 "
        "--decoder-layers 1 --attention-dropout 0.1 --sentence-avg --max-tokens 64 --batches-per-update 2 --lr 0.003 "
        R"(--threads 1 --max-update 3 --eval-bleu --eval-bleu-args '{{"beam": 2, "max_len_b": 6}}' )"
        "{} --save-dir {} --context-parallel {}",
        device_flags(), save_dir, parts);
  };
  succeed(translating("one", 1));
  succeed(translating("two", 2), "1x2");
  expect_alike("two", "one", 1e-3);  // these are sums over a sentence
  EXPECT_EQ(metrics("two", "valid").back()["chrf"], metrics("one", "valid").back()["chrf"]);
}

TEST_F(Context, SizesThatDoNotDivideGetTheNearestThatDo) {
  EXPECT_THAT(
      refusal(train("run", 3, "--max-update 1"), "1x4"),
      AllOf(HasSubstr("--context-parallel 3 does not divide a layer's 4 attention heads, or a shard group of 4"),
            HasSubstr("are 2 and 4")));
  EXPECT_THAT(refusal(train("run", 2, "--max-update 1"), "1+3"),
              AllOf(HasSubstr("a shard group of 1 rank."), HasSubstr("is 1. Or give a --shard-size that 2 divides.")));
  EXPECT_FALSE(fs::exists(dir_ / "run"));
}

TEST_F(ContextOnDevice, CheckTimesTheHeadsThatARankHas) {
  const std::string command = train("run", 2, "").replace(0, 5, "check");
  EXPECT_THAT(succeed(command, "1x2").output, AllOf(HasSubstr("2/1 heads of 8"), HasSubstr("exchange of tokens")));
}

TEST_F(ContextOnDevice, AGpuAttendsWithCudnnUnderAnySchedule) {
  if (!on_gpu()) GTEST_SKIP() << "this is for the emulator";
  const std::string flags =
      "--bf16 --attention-dropout 0 --sliding-window 64 --tokens-per-sample 64 --max-update 2 --disable-validation";
  succeed(train("one", 1, flags));
  for (const std::string schedule : {"latest", "earliest"}) {
    const Path trace = dir_ / (schedule + ".trace");
    environment_ = {"WEFT_EMULATOR_SCHEDULE=" + schedule, "WEFT_EMULATOR_TRACE_FILE=" + trace.string(),
                    "WEFT_EMULATOR_NCCL_VERSION=" + std::string(schedule == "latest" ? "22500" : "22809")};
    EXPECT_THAT(succeed(train(schedule, 2, flags), "1x2").output, HasSubstr("cuDNN, which serves every call"));
    Words calls = split(read_file(trace), '\n');
    std::erase_if(calls, [](const std::string& call) { return !call.starts_with("1 "); });
    EXPECT_THAT(join(calls, ";"), testing::ContainsRegex("cudnn_[^;]*;1 ncclSendRecv"));
  }
  EXPECT_EQ(final_hash("latest"), final_hash("earliest"));
  EXPECT_THAT(column(metrics("latest", "update"), "loss"),
              Pointwise(DoubleNear(0.01), column(metrics("one", "update"), "loss")));
}

// Three gathers of weights come first, and then the queries and the keys.
TEST_F(ContextOnDevice, AnExchangeThatStallsOnAGpuEndsTheJob) {
  if (!on_gpu()) GTEST_SKIP() << "this is for the emulator";
  environment_ = {"WEFT_START_CHECK=0", "WEFT_EMULATOR_NCCL_STALL_IN=5"};
  const Outcome outcome = run(train("run", 2, "--max-update 2 --heartbeat-timeout 3"), "1x2");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("an all-to-all along the context axis has not finished"));
}

TEST_F(Context, ASignalToOneRankSavesTheRun) {
  Process job(weft_command(train("run", 2, "--log-interval 1 --batches-per-update 8"), "1x4"), launch());
  job.wait_for_output("num_updates=2,");
  kill(job.rank(3), SIGTERM);
  EXPECT_EQ(job.finish(60).exit_code, 75);
  EXPECT_THAT(files_in("run"), testing::Contains("checkpoint_last.h5"));
}

// Rank 1 runs with tests/support/save_faults.cpp.
class ContextFaults : public Context {
 protected:
  void SetUp() override {
    if (is_sanitized()) GTEST_SKIP() << "AddressSanitizer must be the first library to load";
    Context::SetUp();
  }

  Outcome run_until(const std::string& fault) {
    const std::string flags = train("run", 2, "--log-interval 1 --disable-validation --heartbeat-timeout 3");
    Words command = weft_command({{dir_.path(), flags}, {dir_.path(), flags}});
    const Path library = fs::read_symlink("/proc/self/exe").parent_path() / "libweft_test_faults.so";
    command.insert(std::ranges::find(command, ":") + 5, {"env", "LD_PRELOAD=" + library.string()});
    Process job(command, launch());
    job.wait_for_output("num_updates=3,");
    const std::vector<pid_t> ranks = job.descendants();
    write_file(dir_ / fault, "");
    Outcome outcome = job.finish(60);
    expect_all_gone(ranks);
    return outcome;
  }
};

TEST_F(ContextFaults, ARankStoppedInTheMiddleOfAnExchangeIsNamed) {
  const Outcome outcome = run_until("stop-in-exchange");
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.messages(), ElementsAre(testing::ContainsRegex(R"(rank 1 \(.+\) has been silent for 3 s)")));
}

TEST_F(ContextFaults, DataThatOneRankCannotReadStopsAllInOrder) {
  const Outcome outcome = run_until("garble-reads");
  EXPECT_THAT(outcome.messages(), ElementsAre(AllOf(HasSubstr("rank 1 ("), HasSubstr("train.h5"))));
  EXPECT_THAT(outcome.output, HasSubstr("saved"));
}

}  // namespace
}  // namespace weft::test
