// The archs' sizes, and their start weights.

#include <cmath>
#include <numeric>

#include "families/family.hpp"
#include "model/model.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using testing::HasSubstr;

constexpr Vocabulary kVocabulary{.size = 23, .eos_id = 2, .pad_id = 1};

int64_t parameter_count(const std::string& arch, int64_t vocabulary, int64_t length) {
  const std::unique_ptr<Device> device = open_cpu_device(1);
  Arena counter;
  return Model(configure_model({arch}, {.size = vocabulary}, length), {.limits = {1, 1, 1}}, *device, counter)
      .table()
      .count();
}

// The published counts, and those of fairseq 0.12.3.
TEST(Archs, HaveTheirSizes) {
  EXPECT_EQ(parameter_count("gpt2", 50257, 128), 124'439'808);
  EXPECT_EQ(parameter_count("gpt2_medium", 50257, 1024), 354'823'168);
  EXPECT_EQ(parameter_count("gpt2_large", 50257, 1024), 774'030'080);
  EXPECT_EQ(parameter_count("gpt2_xl", 50257, 1024), 1'557'611'200);
  EXPECT_EQ(parameter_count("llama", 32000, 4096), 6'738'415'616);  // Llama 2 7B
  EXPECT_EQ(parameter_count("mistral", 32000, 4096), 7'241'732'096);
  EXPECT_EQ(parameter_count("qwen2", 152064, 4096), 7'615'616'512);
  EXPECT_EQ(parameter_count("qwen3", 151936, 4096), 8'190'735'360);
  EXPECT_EQ(parameter_count("gemma2", 256000, 4096), 2'614'341'888);
  EXPECT_EQ(parameter_count("gemma3", 262144, 4096), 999'885'952);
  EXPECT_EQ(parameter_count("olmo2", 100352, 4096), 7'298'617'344);
  EXPECT_EQ(parameter_count("phi3", 32064, 4096), 3'821'079'552);
  EXPECT_EQ(parameter_count("smollm3", 128256, 4096), 3'075'098'624);
  EXPECT_EQ(parameter_count("gpt_neox", 50432, 2048), 6'857'302'016);
  EXPECT_EQ(parameter_count("mixtral", 32000, 4096), 46'702'792'704);
  EXPECT_EQ(parameter_count("qwen3_moe", 151936, 4096), 30'532'122'624);
  EXPECT_EQ(parameter_count("olmoe", 50304, 4096), 6'919'161'856);
  const std::vector<std::pair<std::string, int64_t>> fairseq{{"", 70'384'640},
                                                             {"_big", 254'097'408},
                                                             {"_gpt", 162'261'504},
                                                             {"_gpt2_tiny", 6'484'352},
                                                             {"_gpt2_small", 405'252'096},
                                                             {"_gpt2_medium", 837'066'240},
                                                             {"_gpt2_big", 1'636'406'400},
                                                             {"_gpt3_small", 125'233'152},
                                                             {"_gpt3_medium", 355'880'960},
                                                             {"_gpt3_large", 760'313'856},
                                                             {"_gpt3_xl", 1'315'741'696},
                                                             {"_gpt3_2_7", 2'651'576'320},
                                                             {"_gpt3_6_7", 6'658'441'216},
                                                             {"_gpt3_13", 12'853'432'320},
                                                             {"_gpt3_175", 174'604'369'920}};
  for (const auto& [name, count] : fairseq)
    EXPECT_EQ(parameter_count("transformer_lm" + name, 50264, 2048), count) << name;
}

TEST(Archs, SizesThatCannotWorkAreRefused) {
  const auto error_of = [](const ModelOptions& options) {
    return test::input_error_of([&] { configure_model(options, kVocabulary, 16); });
  };
  EXPECT_THAT(error_of({"gpt2", {{"decoder-attention-heads", 7}}}), HasSubstr("does not divide"));
  EXPECT_THAT(error_of({"gpt2", {{"decoder-attention-heads", 1}}}), HasSubstr("Use more heads"));
  EXPECT_THAT(error_of({"gpt2", {{"decoder-input-dim", 64}}}), HasSubstr("--decoder-output-dim"));
  EXPECT_THAT(error_of({"transformer_lm_gpt3_small", {{"decoder-input-dim", 64}}}), HasSubstr("--decoder-input-dim"));
}

TEST(InitialWeights, HaveTheirDistributionInAnyPieces) {
  for (const auto& [initializer, deviation, kurtosis] :
       {std::tuple(Initializer::normal(0.5), 0.5, 3.0),
        std::tuple(Initializer::uniform(0.3), 0.3 / std::sqrt(3), 1.8)}) {
    const Parameter parameter{.name = "table", .shape = {10'000, 40}, .padding_row = 1};
    std::vector<float> whole(400'000);
    std::vector<float> pieces(whole.size());
    initial_weights(whole, parameter, initializer, 0, 7);
    initial_weights(std::span(pieces).first(55), parameter, initializer, 0, 7);
    initial_weights(std::span(pieces).subspan(55), parameter, initializer, 55, 7);
    EXPECT_EQ(pieces, whole);
    EXPECT_EQ(std::count(whole.begin() + 40, whole.begin() + 80, 0.0F), 40);
    const auto moment = [&, scale = deviation](int power) {
      return std::accumulate(whole.begin(), whole.end(), 0.0,
                             [&](double sum, double x) { return sum + std::pow(x / scale, power); }) /
             4e5;
    };
    EXPECT_NEAR(moment(1), 0, 0.006);
    EXPECT_NEAR(moment(2), 1, 0.01);
    EXPECT_NEAR(moment(4), kurtosis, 0.06);
    initial_weights(pieces, parameter, initializer, 0, 8);
    EXPECT_NE(pieces, whole);
  }
}

}  // namespace
}  // namespace weft
