// The whole program on token files with /scored, and with --isolate-documents.

#include <fstream>
#include <random>

#include "hdf5/archive.hpp"
#include "support/plans.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr int kIds = 200;
constexpr int kWidth = 16;

// A document is a string with a 1 for each scored token. Its ids follow from its length.
using Documents = Words;

Documents exchanges(int count, int longest_reply = 12) {
  std::mt19937 random(count);
  Documents documents(count);
  for (std::string& each : documents) {
    each.append(2 + random() % 12, '0');
    each.append(1 + random() % longest_reply, '1') += '0';
  }
  return documents;
}

double scored_in(const Documents& documents) {
  int64_t count = 0;
  for (const std::string& each : documents) count += std::ranges::count(each, '1');
  return static_cast<double>(count);
}

class Conversations : public PlanTest {
 protected:
  void SetUp() override {
    write("train", exchanges(40));
    write("valid", exchanges(6));
  }

  void write(const std::string& split, const Documents& documents, bool has_scored = true) const {
    std::string ids;
    std::string scored;
    std::vector<int64_t> offsets{0};
    for (const std::string& each : documents) {
      for (size_t i = 0; i < each.size(); ++i) {
        ids += static_cast<char>((each.size() * 7 + i * i) % 31);
        scored += static_cast<char>(each[i] - '0');
      }
      offsets.push_back(std::ssize(ids));
    }
    const Path path = dir_ / "data" / (split + ".h5");
    std::filesystem::create_directories(path.parent_path());
    hdf5::Archive archive = hdf5::Archive::create(path);
    archive.set_int("/", "vocab_size", kIds);
    archive.write_blob("/tokens", ids);
    if (has_scored) archive.write_blob("/scored", scored);
    const int64_t place = archive.create_dataset("/offsets", hdf5::Type::i64, {std::ssize(offsets)});
    archive.close();
    File(path, File::Mode::update).write_at(place, std::as_bytes(std::span(offsets)));
  }

  static std::string train(const std::string& save_dir, const std::string& more) {
    return fmt::format(
        "train data --arch gpt2 --decoder-layers 1 --decoder-embed-dim {} --decoder-attention-heads 2 --lr 0.01 "
        "--threads 1 --log-interval 1 {} --save-dir {} {}",
        kWidth, device_flags(), save_dir, more);
  }

  Metric eval(const std::string& flags, const std::string& layout = "1") const {
    succeed(fmt::format("eval data --path run/checkpoint_last.h5 --metrics-file e/metrics.jsonl {} {}", device_flags(),
                        flags),
            layout);
    return metrics("e", "valid").back();
  }

  // The loss of a split, from that of each of its documents in a file of its own.
  double loss_of_each_alone(const Documents& documents, bool has_scored) const {
    double loss = 0;
    double tokens = 0;
    for (const std::string& each : documents) {
      write("test", {each}, has_scored);
      const Metric alone = eval("");
      loss += alone["loss"] * alone["tokens"];
      tokens += alone["tokens"];
    }
    return loss / tokens;
  }
};

using ConversationsOnDevice = Conversations;

TEST_F(ConversationsOnDevice, PackedTheyHaveTheLossOfEachAlone) {
  const Outcome outcome = succeed(train("run", "--max-update 10"));
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("train: 40 conversations in 1 micro-batch of up to 2,048 tokens"),
                                    HasSubstr("all_wps=")));
  EXPECT_EQ(metrics("run", "update").back()["wpb"], scored_in(exchanges(40)));
  const Metric valid = metrics("run", "valid").back();
  EXPECT_EQ(valid["tokens"], scored_in(exchanges(6)));
  EXPECT_NEAR(valid["loss"], loss_of_each_alone(exchanges(6), true), 1e-5);
  EXPECT_NEAR(valid["loss"], eval("--gen-subset valid --max-tokens 30", "1+2")["loss"], 1e-5);
  const Metric joined = eval("--gen-subset valid --no-isolate-documents");
  EXPECT_EQ(joined["tokens"], valid["tokens"]);
  EXPECT_GT(std::abs(joined["loss"] - valid["loss"]), 0.01);
}

TEST_F(Conversations, PlainDocumentsAreIsolatedOnRequestAndEvalRemembers) {
  write("train", exchanges(40), false);
  write("valid", exchanges(3), false);
  EXPECT_THAT(run(train("run", "--max-update 1")).errors, HasSubstr("Give --batch-size or --max-tokens"));
  succeed(train("run", "--max-update 10 --batch-size 2 --tokens-per-sample 100 --isolate-documents"));
  const double loss = metrics("run", "valid").back()["loss"];
  EXPECT_NEAR(loss, loss_of_each_alone(exchanges(3), false), 1e-5);
  EXPECT_NEAR(loss, eval("--gen-subset valid")["loss"], 1e-5);
  EXPECT_GT(std::abs(loss - eval("--gen-subset valid --no-isolate-documents")["loss"]), 1e-3);
}

TEST_F(ConversationsOnDevice, GiveOneHashOnAnyLayoutAndAcrossAResume) {
  for (const std::string tuning :
       {"", "--lora-rank 2 --lora-dropout 0.1 --finetune-from-model one/checkpoint_last.h5"}) {
    SCOPED_TRACE(tuning);
    const std::string flags =
        tuning + " --reproducible --max-tokens 64 --batches-per-update 4 --dropout 0.1 --max-update ";
    const std::string kind = tuning.empty() ? "" : "_lora";
    succeed(train("one" + kind, flags + "5"));
    ASSERT_GT(metrics("one" + kind, "update").back()["epoch"], 1);
    succeed(train("four" + kind, flags + "5"), "2x2");
    succeed(train("parts" + kind, flags + "2"));
    EXPECT_NE(final_hash("parts" + kind), final_hash("one" + kind));
    succeed(train("parts" + kind, flags + "5"), "1+2");
    EXPECT_EQ(final_hash("four" + kind), final_hash("one" + kind));
    EXPECT_EQ(final_hash("parts" + kind), final_hash("one" + kind));
  }
}

TEST_F(ConversationsOnDevice, MayBeSharedByRanks) {
  const std::string flags = "--max-tokens 40 --batches-per-update 3 --max-update 4 --context-parallel ";
  succeed(train("one", flags + "1"));
  succeed(train("two", flags + "2"), "1x2");
  for (const char* kind : {"update", "valid"}) {
    EXPECT_THAT(column(metrics("two", kind), "loss"),
                testing::Pointwise(testing::DoubleNear(1e-4), column(metrics("one", kind), "loss")));
  }
  EXPECT_EQ(column(metrics("two", "update"), "wpb"), column(metrics("one", "update"), "wpb"));
}

TEST_F(Conversations, AResumeNoticesOtherMasksAndOtherIsolation) {
  succeed(train("run", "--max-tokens 1024 --max-update 1"));
  EXPECT_THAT(run(train("run", "--max-tokens 1024 --max-update 1 --no-isolate-documents")).errors,
              HasSubstr("--no-isolate-documents was false, now true"));
  Documents documents = exchanges(40);
  documents[17][1] = '1';
  write("train", documents);
  EXPECT_THAT(run(train("run", "--max-tokens 1024 --max-update 1")).errors, HasSubstr("the training data has changed"));
}

TEST_F(Conversations, TokensPerUpdateGoByTheRoomThatTheyGot) {
  write("train", Documents(24, std::string(500, '0') + std::string(13, '1')));  // four fill the default room
  for (const std::string size : {"", "--batch-size 2", "--batch-size 2 --max-tokens 4096"}) {
    const std::string flags = "--tokens-per-update 4096 --max-update 1 --no-save --metrics-file run/metrics.jsonl ";
    succeed(train("run", flags + size));
    EXPECT_EQ(metrics("run", "update").back()["all_wpb"], 4096) << size;
  }
}

TEST_F(Conversations, SentenceAvgDividesByConversations) {
  succeed(train("run", "--sentence-avg --max-update 1"));
  const Metric update = metrics("run", "update").at(0);
  EXPECT_EQ(update["bsz"], 40);
  EXPECT_NEAR(update["loss"] * 40, update["nll_loss"] * scored_in(exchanges(40)), 1e-6);
}

TEST_F(ConversationsOnDevice, AnUpdateWithNoScoredTokenChangesNothing) {
  write("train", {std::string(30, '0') + "11"});
  const std::string flags = "--no-isolate-documents --tokens-per-sample 8 --batch-size 1 --weight-decay 0.1 ";
  const Outcome outcome = succeed(train("run", flags + "--max-epoch 2"));
  EXPECT_THAT(outcome.all(), Not(HasSubstr("nan")));
  const std::vector<Metric> updates = metrics("run", "update");
  EXPECT_THAT(column(updates, "wpb"), testing::UnorderedElementsAre(0, 0, 0, 2, 0, 0, 0, 2));
  for (const Metric& update : updates) EXPECT_EQ(update["gnorm"] > 0, update["wpb"] > 0);

  // One that follows a real update could still move the weights, by momentum or by decay.
  const auto follows = [](const Metric& a, const Metric& b) { return a["wpb"] > 0 && b["wpb"] == 0; };
  const auto real = std::ranges::adjacent_find(updates, follows) - updates.begin() + 1;
  ASSERT_LT(real, std::ssize(updates));
  succeed(train("before", flags + fmt::format("--max-update {}", real)));
  succeed(train("after", flags + fmt::format("--max-update {}", real + 1)));
  EXPECT_EQ(final_hash("after"), final_hash("before"));
}

TEST_F(Conversations, ReplicasThatTrainApartSurviveARoundWithNoScoredToken) {
  write("train", {std::string(94, '0') + "11"});
  succeed(train("run",
                "--no-isolate-documents --tokens-per-sample 8 --batch-size 1 --max-epoch 2 --local-updates 2 "
                "--local-updates-after 0"),
          "1+1");
  EXPECT_THAT(column(metrics("run", "update"), "wpb"), testing::Contains(0).Times(10));
  EXPECT_LT(metrics("run", "valid").back()["loss"], 10);
}

TEST_F(Conversations, MasksHoldInEveryBreakMode) {
  for (const std::string mode : {"none", "complete", "complete_doc", "eos"}) {
    succeed(
        train(mode, fmt::format("--no-isolate-documents --tokens-per-sample 32 --batch-size 8 --max-epoch 1 --no-save "
                                "--metrics-file {0}/metrics.jsonl --sample-break-mode {0}",
                                mode)));
    double tokens = 0;
    for (const Metric& update : metrics(mode, "update")) tokens += update["wpb"];
    EXPECT_EQ(tokens, scored_in(exchanges(40))) << mode;
    EXPECT_EQ(metrics(mode, "valid").back()["tokens"], scored_in(exchanges(6))) << mode;
  }
}

TEST_F(Conversations, OneThatIsTooLongIsRefusedOrSkippedInEverySplit) {
  const Documents documents{"0011", std::string(50, '0') + "1"};
  const std::string skip = " --skip-invalid-size-inputs-valid-test";
  for (const std::string split : {"valid", "train"}) {
    write(split, documents);
    const Outcome refused = run(train("run", "--max-tokens 40 --max-update 1"));
    EXPECT_EQ(refused.exit_code, 2);
    EXPECT_THAT(refused.errors, HasSubstr(split + ".h5: document 1 (counting from 0) has 51 tokens"));
  }
  EXPECT_THAT(succeed(train("run", "--max-tokens 40 --max-update 1" + skip)).all(),
              AllOf(HasSubstr("train: 1 samples are longer"), HasSubstr("valid: 1 samples are longer")));
  EXPECT_EQ(run("eval data --gen-subset valid --path run/checkpoint_last.h5 --max-tokens 40").exit_code, 2);
  EXPECT_EQ(eval("--gen-subset valid --max-tokens 40" + skip)["tokens"], 2);
  EXPECT_EQ(eval("--gen-subset valid")["tokens"], 3);
}

TEST_F(Conversations, ThePlanFollowsTheScoredShare) {
  const auto seconds = [&](const std::string& document) {
    write("train", Documents(8, document));
    const std::string model = "--arch gpt2 --decoder-layers 1 --decoder-embed-dim 16 --decoder-attention-heads 2";
    return plan("data --device-tflops 1 --ranks-per-node 1 " + model)["seconds"].get<double>();
  };
  // Six operations for each weight of the head, and 8 x 10 tokens fewer, at no more than the peak rate.
  EXPECT_GE(seconds("0" + std::string(20, '1')) - seconds(std::string(11, '0') + std::string(10, '1')),
            6.0 * kIds * kWidth * 80 * 1e-12);
}

// These read the emulator's trace, and run only on it.
class ConversationsOnEmulator : public Conversations {
 protected:
  void SetUp() override {
    if (device_flags() != "--device cuda") GTEST_SKIP() << "needs the emulated GPU";
    Conversations::SetUp();
  }

  // By the name of the launch, the bytes that it reads and writes.
  std::map<std::string, double> traffic(const std::string& command) {
    const Path trace = dir_ / "trace";
    std::filesystem::remove(trace);
    environment_ = {"WEFT_EMULATOR_TRACE_FILE=" + trace.string(), "WEFT_START_CHECK=0", "WEFT_EMULATOR_CAPABILITY=90"};
    succeed(command + " --disable-validation");
    std::map<std::string, double> bytes;
    std::ifstream file(trace);
    for (std::string line; std::getline(file, line);)
      bytes[words(line).at(1)] += std::stod(words(line).at(2)) + std::stod(words(line).at(3));
    return bytes;
  }
};

TEST_F(ConversationsOnEmulator, EachScoredTokenAddsOneRowToEachOfTheHeadsThreeMatmuls) {
  const auto bytes = [&](int scored) {
    write("train", {std::string(40 - scored, '0') + std::string(scored, '1')});
    return traffic(train("run", "--no-save --max-update 1"))["cublasLtMatmul"];
  };
  EXPECT_EQ(bytes(30) - bytes(5), 25 * 3 * (kIds + kWidth) * 4);
}

TEST_F(ConversationsOnEmulator, CudnnTakesThemAndAgreesWithTheCpu) {
  write("train", exchanges(7, 100));
  const std::string flags = "--bf16 --max-tokens 256 --max-update 2 --dropout 0 --attention-dropout 0 ";
  const std::map<std::string, double> launches = traffic(train("gpu", flags));
  EXPECT_TRUE(launches.contains("cudnn_index") && launches.contains("cudnn_backward"));
  succeed(train("cpu", flags + "--device cpu"));
  for (const int update : {0, 1}) {
    for (const char* key : {"loss", "gnorm"}) {
      const double expected = metrics("cpu", "update").at(update)[key];
      EXPECT_NEAR(metrics("gpu", "update").at(update)[key], expected, 0.01 * expected);
    }
  }
}

}  // namespace
}  // namespace weft::test
