// Weft against runs recorded from fairseq 0.12.3.

#include <nlohmann/json.hpp>

#include "checkpoint/safetensors.hpp"
#include "data/hdf5.hpp"
#include "program.hpp"

namespace weft::test {
namespace {

class FairseqReference : public ProgramTest,
                         public testing::WithParamInterface<std::tuple<std::string, std::string>> {};

// Adam turns noise into steps where the true gradient is zero, as it is for the key biases.
void expect_same_weights(const Path& checkpoint, const Path& recorded) {
  const hdf5::Archive ours = hdf5::Archive::open(checkpoint);
  const File bytes(checkpoint, File::Mode::read);
  const Safetensors theirs(recorded);
  ASSERT_GT(ours.list("/weights").size(), 30);
  for (const std::string& name : ours.list("/weights")) {
    if (name.ends_with("k_proj.bias")) continue;
    const hdf5::Dataset dataset = ours.describe("/weights/" + name);
    ASSERT_EQ(dataset.shape, theirs.entries().at(name).shape) << name;
    std::vector<float> actual(dataset.elements);
    std::vector<float> expected(dataset.elements);
    bytes.read_at(dataset.offset.value(), std::as_writable_bytes(std::span(actual)));
    theirs.read(name, 0, expected);
    EXPECT_THAT(actual, testing::Pointwise(testing::FloatNear(1e-3F), expected)) << name;
  }
}

TEST_P(FairseqReference, GivesItsFiguresAndWeights) {
  WEFT_REQUIRE_SHARED();
  const auto& [name, layout] = GetParam();
  const Path folder = shared_dir() / "reference" / name;
  const nlohmann::json recorded = nlohmann::json::parse(read_file(folder / "case.json"));
  succeed(fmt::format("prep {0} --trainpref '{1}' --validpref '{1}' --destdir data",
                      recorded["prep_flags"].get<std::string>(), (folder / "text").string()));
  succeed(fmt::format(
              "train data {} --finetune-from-model '{}' --save-dir run --save-interval 20 --validate-interval 20 {}",
              recorded["train_flags"].get<std::string>(), (folder / "start.safetensors").string(), device_flags()),
          layout);

  const std::vector<Metric> updates = metrics("run", "update");
  ASSERT_EQ(updates.size(), recorded["updates"].size());
  for (size_t i = 0; i < updates.size(); ++i) {
    const auto expected = [&](const char* key) { return recorded["updates"][i][key].get<double>(); };
    EXPECT_NEAR(updates[i]["loss"], expected("loss"), 0.003) << "update " << i + 1;
    EXPECT_NEAR(updates[i]["gnorm"], expected("gnorm"), 0.005) << "update " << i + 1;
    EXPECT_NEAR(updates[i]["lr"], expected("lr"), 1e-12) << "update " << i + 1;
    EXPECT_EQ(updates[i]["wpb"], expected("wpb"));
    EXPECT_EQ(updates[i]["bsz"], expected("bsz"));
  }
  EXPECT_NEAR(metrics("run", "valid").back()["loss"], recorded["valid_loss"].get<double>(), 0.003);
  expect_same_weights(dir_ / "run" / "checkpoint_last.h5", folder / "end.safetensors");
}

std::string case_name(const testing::TestParamInfo<FairseqReference::ParamType>& info) {
  std::string name = std::get<0>(info.param) + "_" + std::get<1>(info.param);
  std::ranges::replace_if(name, [](char letter) { return letter == '-' || letter == '+'; }, '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Runs, FairseqReference,
                         testing::Combine(testing::Values("lm-gpt3", "lm-postnorm"),
                                          testing::Values("1", "2x2", "1+2")),
                         case_name);

}  // namespace
}  // namespace weft::test
