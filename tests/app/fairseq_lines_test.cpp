// The command lines of fairseq's examples, with the program's name, the data and the sizes changed. Flags after a line
// shrink its model and its run, and choose the device.

#include "program.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class FairseqLines : public ProgramTest {
 protected:
  static std::string small_decoder() {
    return " --decoder-layers 1 --decoder-embed-dim 16 --decoder-ffn-embed-dim 32 --decoder-attention-heads 2 "
           "--threads 1 " +
           device_flags();
  }

  void prepare_wikitext() const {
    for (const char* split : {"train", "valid", "test"})
      write_file(dir_ / fmt::format("wiki.{}.tokens", split), sample_text(split[1] == 'r' ? 700 : 100, split[1]));
    succeed(
        "prep --only-source --trainpref wiki.train.tokens --validpref wiki.valid.tokens --testpref wiki.test.tokens "
        "--destdir data-bin/wikitext-103 --workers 20");
  }
};

TEST_F(FairseqLines, LanguageModel) {
  prepare_wikitext();
  succeed(
      "train --task language_modeling data-bin/wikitext-103 --save-dir checkpoints/transformer_wikitext-103 "
      "--arch transformer_lm --share-decoder-input-output-embed --dropout 0.1 --optimizer adam --adam-betas '(0.9, "
      "0.98)' "
      "--weight-decay 0.01 --clip-norm 0.0 --lr 0.0005 --lr-scheduler inverse_sqrt --warmup-updates 4000 "
      "--warmup-init-lr 1e-07 "
      "--tokens-per-sample 512 --sample-break-mode none --max-tokens 2048 --update-freq 16 --fp16 --max-update 50000"
      " --max-update 2 --decoder-input-dim 16 --decoder-output-dim 16" +
      small_decoder());
  EXPECT_NEAR(metrics("checkpoints/transformer_wikitext-103", "update").at(1)["lr"], 1e-7 + 2 * (5e-4 - 1e-7) / 4000,
              1e-15);
  for (const char* sizes :
       {"--batch-size 2 --tokens-per-sample 512 --context-window 400",
        "--sample-break-mode complete --max-tokens 3072 --context-window 256 --softmax-batch 1024"}) {
    EXPECT_THAT(
        succeed(fmt::format(
                    "eval data-bin/wikitext-103 --path checkpoints/transformer_wikitext-103/checkpoint_best.pt {} {}",
                    sizes, device_flags()))
            .output,
        AllOf(HasSubstr("checkpoint_best.h5"), HasSubstr("Perplexity: ")));
  }
}

TEST_F(FairseqLines, FullyShardedDataParallel) {
  prepare_wikitext();
  for (const char* layout : {"1", "1x2"}) {
    const std::string log = succeed(
                                "train data-bin/wikitext-103 --ddp-backend fully_sharded --fp16 --fp16-init-scale 4 "
                                "--cpu-offload --checkpoint-activations "
                                "--task language_modeling --tokens-per-sample 2048 --batch-size 8 --arch "
                                "transformer_lm_gpt3_13 --optimizer cpu_adam "
                                "--adam-betas (0.9,0.98) --lr 0.0001 --lr-scheduler polynomial_decay --warmup-updates "
                                "5 --total-num-update 10 --max-update 10 "
                                "--no-save --log-format json --log-interval 1 --tokens-per-sample 16" +
                                    small_decoder(),
                                layout)
                                .output;
    EXPECT_THAT(log, AllOf(HasSubstr(R"("num_updates": "6", "lr": "8e-05")"), HasSubstr(R"("loss_scale": "4")"),
                           HasSubstr(R"("valid_num_updates": "10")")));
  }
}

TEST_F(FairseqLines, FlagsOfTheLaunchMustAgreeWithIt) {
  prepare_data();
  const std::string line = training("run", "--max-update 1 --distributed-port 12345 --log-file logs/train.log ");
  const std::string log =
      succeed(line + "--distributed-world-size 2 --nprocs-per-node 2 --distributed-rank 0", "1x2").output;
  EXPECT_THAT(log, HasSubstr("--distributed-port has no effect"));
  EXPECT_EQ(read_file(dir_ / "logs/train.log"), log);
  const std::map<std::string, std::string> cures{{"--distributed-world-size 8", "mpirun -np 8"},
                                                 {"--nprocs-per-node 4", "ppr:4:node"},
                                                 {"--distributed-rank 8", "one mpirun"},
                                                 {"--device-id 3", "CUDA_VISIBLE_DEVICES"}};
  for (const auto& [flag, cure] : cures) {
    const Outcome outcome = run(line + flag);
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr(cure)));
  }
}

}  // namespace
}  // namespace weft::test
