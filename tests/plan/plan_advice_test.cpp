// What weft plan recommends, and what it says of a whole run.

#include <random>
#include <set>

#include "core/text.hpp"
#include "support/plans.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr double kGiB = 1 << 30;

class PlanAdvice : public PlanTest {
 protected:
  // The sizes of Llama 3, in folders that have no weights.
  void SetUp() override {
    for (const auto& [name, width, ffn_width, layers] :
         {std::tuple{"8b", 4096, 14336, 32}, std::tuple{"70b", 8192, 28672, 80}}) {
      std::filesystem::create_directory(dir_ / name);
      const Json config{{"model_type", "llama"},       {"vocab_size", 128256},
                        {"hidden_size", width},        {"intermediate_size", ffn_width},
                        {"num_hidden_layers", layers}, {"num_attention_heads", width / 128},
                        {"num_key_value_heads", 8},    {"max_position_embeddings", 131072}};
      write_file(dir_ / name / "config.json", config.dump());
    }
  }

  static std::string llama(const char* name, int nodes) {
    return fmt::format(
        "--finetune-from-model {} --gpu h100 --nodes {} --ranks-per-node 8 --tokens-per-sample 8192 "
        "--batch-size 1 --update-freq 4 --link-gbps 3200 ",
        name, nodes);
  }
  std::string text(const std::string& command) const { return succeed("plan " + command).output; }
};

TEST_F(PlanAdvice, SizesComeFromAConfigAlone) {
  EXPECT_EQ(plan(llama("8b", 1))["parameters"], 8'030'261'248);
  write_file(dir_ / "70b/model.safetensors.index.json", "{}");
  EXPECT_EQ(plan(llama("70b", 1))["parameters"], 70'553'706'496);
  EXPECT_THAT(succeed("plan --vocab-size 999 " + llama("8b", 1)).all(), ContainsRegex("--vocab-size.* 128256 ids"));

  write_file(dir_ / "8b/config.json", R"({"model_type": "bert"})");
  for (const auto& [flags, phrase] :
       std::vector<std::pair<std::string, std::string>>{{llama("8b", 1), "model_type"},
                                                        {llama("70b/config.json", 1), "Give the folder"},
                                                        {"70b --batch-size 1", "--finetune-from-model"}}) {
    const Outcome refused = run("plan " + flags);
    EXPECT_EQ(refused.exit_code, 2);
    EXPECT_THAT(refused.messages(), ElementsAre(HasSubstr(phrase)));
  }
}

TEST_F(PlanAdvice, TheDefaultBeatsAnEquallyFastLayoutThatBarelyFits) {
  const Json planned = plan(llama("8b", 4) + "--bf16 --device-memory 83G");
  const Json& barely = planned["compared"][2];
  ASSERT_EQ(barely["shard_size"], "4");
  EXPECT_EQ(barely["fits"], true);
  EXPECT_EQ(barely["leaves_room"], false);
  EXPECT_EQ(planned["recommended"]["flags"], "--shard-size 8");
  EXPECT_NEAR(planned["recommended"]["peak_bytes"].get<double>(), 62 * kGiB, kGiB);
  EXPECT_TRUE(planned["fastest"].is_null());
}

TEST_F(PlanAdvice, OffloadIsTakenOnlyWhereItIsFaster) {
  const std::string command = llama("70b", 8) + "--bf16 --checkpoint-activations --host-memory 2T ";
  const Json fast = plan(command + "--cpu-offload")["recommended"];
  EXPECT_THAT(fast["without"], ElementsAre("--cpu-offload"));
  EXPECT_EQ(plan(command + "--link-gbps 100")["recommended"]["flags"],
            "--shard-size 8 --context-parallel 4 --cpu-offload --recompute none");
  EXPECT_THAT(text(command + "--link-gbps 100"), ContainsRegex("network +[0-9]+% of that time.*--link-gbps 100"));
  const Json small_hosts = plan(command + "--link-gbps 100 --host-memory 128G")["recommended"];
  EXPECT_EQ(small_hosts["offload_bytes"], 0);
}

// All ranks share each sample already, so only recomputation can make room.
TEST_F(PlanAdvice, AFasterLayoutWithLessRoomIsNamedBesideIt) {
  const std::string command =
      llama("8b", 1) + "--bf16 --host-memory 64G --device-memory 55G --tokens-per-sample 65536 --context-parallel 8";
  const Json planned = plan(command);
  EXPECT_EQ(planned["recommended"]["flags"], "--shard-size 8 --checkpoint-activations");
  EXPECT_EQ(planned["fastest"]["flags"], "--shard-size 8 --recompute cheap");
  const Json taken = plan(changed(command, planned["fastest"]));
  EXPECT_EQ(taken["fits"], true);
  EXPECT_EQ(taken["seconds"], planned["fastest"]["seconds"]);
  EXPECT_NEAR(planned["recommended"]["seconds"].get<double>() / planned["seconds"].get<double>(), 4.0 / 3, 0.01);
  EXPECT_THAT(text(command),
              AllOf(HasSubstr(fmt::format("update    {:.2f} s", planned["recommended"]["seconds"].get<double>())),
                    HasSubstr("Faster, with less than a tenth free: --shard-size 8 --recompute cheap.")));
}

TEST_F(PlanAdvice, SixteenBitsAndShorterSamplesComeBeforeFewerLayers) {
  const std::string command =
      "--arch llama --vocab-size 32000 --batch-size 2 --ranks-per-node 8 --nodes 1 --host-memory 64G "
      "--tokens-per-sample 524288 ";
  EXPECT_THAT(text(command + "--gpu h100"), ContainsRegex("In 16 bits it would fit, with --bf16 .* --decoder-layers"));
  EXPECT_THAT(text(command + "--gpu v100 --device-memory 80G"), HasSubstr("would fit, with --fp16"));

  const std::string small = command + "--gpu h100 --bf16 --device-memory 30G";
  EXPECT_THAT(text(small), ContainsRegex("Shorter samples would fit, with --tokens-per-sample .* --decoder-layers"));
  const Json shorter = plan(small)["with_shorter_samples"];
  const int64_t length = std::stoll(words(shorter["flags"]).at(1));
  EXPECT_EQ(shorter["batches_per_update"].get<int64_t>() * length, 8 * 2 * 524288);
  EXPECT_TRUE(plan(small + fmt::format(" --tokens-per-sample {}", 2 * length))["recommended"].is_null());

  EXPECT_THAT(text(llama("8b", 4)), HasSubstr("Faster in 16 bits: --bf16 --shard-size 8."));
  EXPECT_THAT(text(llama("70b", 1) + "--bf16 --host-memory 256G"),
              AllOf(HasSubstr("such nodes"), Not(HasSubstr("--decoder-layers"))));
}

TEST_F(PlanAdvice, EightBillionFitOneGpuWithTheirStateInBf16) {
  const std::string command = llama("8b", 1) + "--bf16 --ranks-per-node 1 --tokens-per-sample 2048 --host-memory 1T ";
  EXPECT_EQ(plan(command + "--recompute cheap")["fits"], false);
  EXPECT_EQ(plan(command + "--recompute cheap --state-precision bf16")["fits"], true);
  const Json advice = plan(command)["recommended"];
  EXPECT_THAT(advice["flags"].get<std::string>(), HasSubstr("--state-precision bf16"));
  EXPECT_EQ(advice["offload_bytes"], 0);
  EXPECT_THAT(text(command + "--ranks-per-node 8"), Not(HasSubstr("--state-precision")));
}

TEST_F(PlanAdvice, GroupsKeepWhatLeavesATenthFree) {
  const auto kept = [&](const std::string& flags) {
    const Json planned = plan(llama("8b", 1) + "--bf16 --tokens-per-sample 2048 " + flags);
    EXPECT_EQ(planned["leaves_room"], true) << flags;
    return std::pair(planned["keeps_gathered"].get<bool>(), planned["reduces_once"].get<bool>());
  };
  EXPECT_EQ(kept("--gpu h200"), std::pair(true, true));
  EXPECT_EQ(kept("--device-memory 64G"), std::pair(true, false));
  EXPECT_EQ(kept("--device-memory 48G"), std::pair(false, false));
  EXPECT_EQ(kept("--gpu h200 --update-freq 1"), std::pair(true, false));
  EXPECT_EQ(kept("--ranks-per-node 1 --cpu-offload"), std::pair(true, false));
  EXPECT_EQ(kept("--gpu h200 --reproducible"), std::pair(true, false));
  EXPECT_EQ(kept("--gpu h200 --reshard-after-forward"), std::pair(false, true));

  EXPECT_EQ(plan(llama("8b", 1) + "--bf16 --tokens-per-sample 2048 --host-memory 9G")["keeps_gathered"], true);

  const std::string cpus =
      "--arch gpt2 --vocab-size 1000 --batch-size 1 --update-freq 2 --device cpu --device-tflops 1 "
      "--host-memory 64G --nodes 2 --ranks-per-node 2 --shard-size ";
  for (const char* key : {"keeps_gathered", "reduces_once"}) {
    EXPECT_EQ(plan(cpus + "node")[key], false);
    EXPECT_EQ(plan(cpus + "world")[key], true);
  }
}

TEST_F(PlanAdvice, IdleRanksAreCountedAndGivenWork) {
  const std::string command = llama("8b", 4) + "--bf16 --tokens-per-sample 4096 --batch-size 2 --batches-per-update ";
  const Json planned = plan(command + "16");
  EXPECT_EQ(planned["idle_ranks"], 16);
  EXPECT_EQ(planned["recommended"]["flags"], "--shard-size 8 --batch-size 1 --batches-per-update 32");
  EXPECT_EQ(planned["recommended"]["idle_ranks"], 0);
  EXPECT_THAT(text(command + "16"), HasSubstr("leaves ranks 16 to 31 idle."));
  EXPECT_THAT(text(command + "63"), HasSubstr("leaves rank 31 idle for one of 2 rounds"));
  EXPECT_THAT(text(command + "64"), Not(HasSubstr("idle")));
}

TEST_F(PlanAdvice, AWholeRunHasItsDaysGpuHoursAndDisk) {
  const std::string command = llama("8b", 4) + "--bf16 --no-epoch-checkpoints --save-interval-updates 300 ";
  const Json endless = plan(command);
  EXPECT_TRUE(endless["total_seconds"].is_null());
  EXPECT_TRUE(endless["disk_bytes"].is_null());
  EXPECT_THAT(text(command), ContainsRegex("a billion tokens take .*grows by [0-9.]+ TiB a day"));

  const std::string bounded = command + "--max-update 30000 ";
  const double seconds = 30000 * endless["seconds"].get<double>();
  EXPECT_DOUBLE_EQ(plan(bounded)["total_seconds"].get<double>(), seconds);
  EXPECT_THAT(text(bounded), HasSubstr(fmt::format("{:.1f} days and {} GPU-hours", seconds / 86400,
                                                   format_count(std::llround(32 * seconds / 3600)))));
  // Besides those by number: the last, a spare, the best, two that are being written, and two for audits.
  for (const auto& [flags, files] : std::vector<std::pair<std::string, int64_t>>{
           {"", 100 + 7},
           {"--audit-interval 0", 100 + 5},
           {"--on-divergence rewind", 100 + 9},
           {"--keep-interval-updates 3", 3 + 7},
           {"--keep-interval-updates 3 --keep-interval-updates-pattern 1000", 3 + 10 + 7},
           {"--save-interval-updates 0 --disable-validation --save-interval-minutes 0", 4},
           {"--no-save", 0}}) {
    EXPECT_EQ(plan(bounded + flags)["disk_bytes"], files * endless["checkpoint_bytes"].get<int64_t>()) << flags;
  }
  // Every epoch's save is kept, so audits need more only where there are saves for a score between.
  const std::string by_epoch = llama("8b", 4) + "--bf16 --max-update 30000 --save-interval-minutes 0 ";
  EXPECT_EQ(plan(by_epoch + "--validate-interval-updates 10")["disk_bytes"].get<int64_t>() -
                plan(by_epoch)["disk_bytes"].get<int64_t>(),
            2 * endless["checkpoint_bytes"].get<int64_t>());
}

TEST_F(PlanAdvice, EpochsAndFilesAreThoseOfTraining) {
  prepare_data();
  const std::string command =
      training("run",
               "--batch-size 8 --batches-per-update 7 --max-epoch 3 --keep-last-epochs 2 --disable-validation "
               "--save-interval-minutes 0 --save-interval-updates 0 --audit-interval 0");
  const Json planned = plan_of(command, "1");
  succeed(command);
  EXPECT_NEAR(planned["total_seconds"].get<double>() / planned["seconds"].get<double>(),
              metrics("run", "update").back()["num_updates"], 1e-6);
  const auto files =
      std::ranges::count_if(files_in("run"), [](const std::string& name) { return name.ends_with(".h5"); });
  EXPECT_EQ(planned["disk_bytes"], (files + 2) * planned["checkpoint_bytes"].get<int64_t>());
}

TEST_F(PlanAdvice, NewerGpusHaveTheirOwnMemoryAndRates) {
  const std::string command = llama("8b", 1) + "--bf16 --utilization 1 --gpu ";
  EXPECT_EQ(plan(command + "b200")["assumptions"]["flops_per_rank"], 2250e12);
  EXPECT_THAT(text(command + "b200"), HasSubstr("a GPU of 179 GiB"));
  EXPECT_THAT(text(command + "gh200"), HasSubstr("a GPU of 95.0 GiB"));
  const auto cost_of_offload = [&](const std::string& gpu) {
    return plan(command + gpu + " --cpu-offload")["seconds"].get<double>() -
           plan(command + gpu)["seconds"].get<double>();
  };
  EXPECT_LT(10 * cost_of_offload("gh200"), cost_of_offload("h100"));
}

TEST_F(PlanAdvice, GathersAndTheSumBetweenReplicasShareTheNetwork) {
  const Json planned = plan(llama("8b", 8) + "--bf16 --link-gbps 80 --shard-size 32");
  EXPECT_GE(planned["seconds"].get<double>(), planned["bytes_between_nodes"].get<double>() / 8 / 10e9);
}

// The rivals come from other commands, and so not from the search that is being tested.
TEST_F(PlanAdvice, WhatItAdvisesFitsAndNoRivalWithRoomIsFaster) {
  std::mt19937 random(5);
  const auto one_of = [&](const Words& choices) { return choices[random() % choices.size()] + " "; };
  std::set<std::string> seen;
  for (int trial = 0; trial <= 24; ++trial) {
    int gibibytes = std::stoi(one_of({"0", "12", "24", "80"}));
    std::string base = "--vocab-size 32000 --ranks-per-node 4 --device-tflops 100 ";
    base += gibibytes > 0 ? fmt::format("--device-memory {} ", gibibytes) : "--device cpu ";
    for (const Words& choices : std::vector<Words>{
             {"--arch transformer_lm_gpt3_xl", "--arch transformer_lm_gpt3_6_7", "--arch transformer_lm_gpt3_13"},
             {"--tokens-per-sample 2048", "--tokens-per-sample 16384"},
             {"--batch-size 8", "--max-tokens 32768 --max-tokens-valid 50000",
              "--batch-size 4 --tokens-per-update 1048576"},
             {"--nodes 1", "--nodes 3", "--nodes 8"},
             {"--host-memory 64G", "--host-memory 512G"},
             {"--link-gbps 10", "--link-gbps 1600"},
             {"", "--fp16", "--bf16 --reproducible"}}) {
      base += one_of(choices);
    }
    if (trial == 24) {  // a GPU whose 16 bits are faster, which --device-tflops rules out
      gibibytes = 80;
      base =
          "--vocab-size 32000 --ranks-per-node 4 --nodes 1 --gpu h100 --arch transformer_lm_gpt3_xl "
          "--tokens-per-sample 2048 --batch-size 2 ";
    }
    const std::string command = base + one_of({"", "--cpu-offload", "--no-reshard-after-forward",
                                               "--checkpoint-activations", "--unit-size block"});
    SCOPED_TRACE(command);
    const Json first = plan(command);
    for (const char* key :
         {"recommended", "fastest", "with_16_bits", "with_shorter_samples", "with_more_nodes", "with_fewer_layers"}) {
      const Json advice = first.value(key, Json());
      if (advice.is_null()) continue;
      seen.insert(key);
      const Json taken =
          plan(changed(command, advice) + fmt::format(" --nodes {}", advice.value("nodes", first["nodes"].get<int>())));
      EXPECT_EQ(taken["fits"], true) << advice;
      for (const char* same : {"leaves_room", "layout", "unit_size", "parameters", "seconds"})
        EXPECT_EQ(taken[same], advice[same]) << advice;
      EXPECT_NEAR(taken["peak_bytes"].get<double>(), advice["peak_bytes"].get<double>(), 4e6) << advice;
    }

    const Json& best = first["recommended"];
    const bool has_room = !best.is_null() && best["leaves_room"] == true;
    if (has_room && gibibytes > 0) {
      EXPECT_LE(best["peak_bytes"].get<double>(), 0.9 * gibibytes * kGiB);
    }
    for (const std::string& rival : {command, base, base + "--checkpoint-activations --unit-size matrix",
                                     base + "--cpu-offload --checkpoint-activations"}) {
      const Json rows = (rival == command ? first : plan(rival))["compared"];
      for (const Json& row : rows) {
        ASSERT_FALSE(best.is_null() && row["fits"] == true) << row;
        if (row["leaves_room"] == false) continue;
        ASSERT_TRUE(has_room) << row;
        EXPECT_LE(best["seconds"].get<double>(), 1.03 * row["seconds"].get<double>()) << row;
        if (rival == command && row["shard_size"] == "4" && row["seconds"] <= best["seconds"]) {
          EXPECT_EQ(best["flags"], "--shard-size 4");
          seen.insert("the default");
        }
      }
    }
  }
  seen.erase("fastest");  // which is rare, and has a test of its own
  EXPECT_EQ(seen.size(), 6) << "some kind of advice never came up: " << testing::PrintToString(seen);
}

}  // namespace
}  // namespace weft::test
