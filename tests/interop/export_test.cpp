// `weft export --format fairseq`, and loading what it writes.

#include <nlohmann/json.hpp>
#include <numbers>

#include "interop/model_file.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<float> values_of(const Safetensors& file, const std::string& name) {
  int64_t size = 1;
  for (const int64_t extent : file.entries().at(name).shape) size *= extent;
  std::vector<float> values(size);
  file.read(name, 0, values);
  return values;
}

class Export : public ProgramTest {
 protected:
  void SetUp() override {
    prepare_data(40);
    succeed(training("run", "--max-update 2 --save-interval-updates 1"));
  }

  void expect_refusal(const std::string& arguments, const std::string& message) const {
    const Words before = files_in(".");
    const Outcome outcome = run("export " + arguments);
    EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
    EXPECT_THAT(outcome.errors, HasSubstr(message));
    EXPECT_EQ(files_in("."), before);
  }
};

TEST_F(Export, LoadsWithNoFlagsAndGivesTheSameResults) {
  succeed("export --path run/checkpoint_last.h5 --out 'my model' --format fairseq");
  EXPECT_THAT(files_in("my model"), ElementsAre("dict.txt", "fairseq.flags", "model.safetensors"));
  EXPECT_EQ(read_file(dir_ / "my model/dict.txt"), read_file(dir_ / "data/dict.txt"));
  std::filesystem::copy(dir_ / "my model/model.safetensors", dir_ / "alone.safetensors");

  succeed("eval data --cpu --path run/checkpoint_last.h5 --metrics-file scores");
  succeed("eval data --cpu --path 'my model' --metrics-file scores", "1x2");
  const std::vector<double> losses = column(read_metrics(dir_ / "scores", "valid"), "loss");
  EXPECT_NEAR(losses.at(0), losses.at(1), 1e-6);
  const std::string generate = "generate --cpu --max-len-b 5 --min-len 5 --path ";
  EXPECT_EQ(succeed(generate + "alone.safetensors", "1", "a b\n").output,
            succeed(generate + "run/checkpoint_last.h5", "1", "a b\n").output);

  // At a rate of zero the weights stay as they were loaded.
  succeed(
      "train data --cpu --finetune-from-model alone.safetensors --tokens-per-sample 8 --batch-size 1 --lr 0 "
      "--max-update 1 --save-dir again");
  EXPECT_EQ(final_hash("again"), final_hash("run"));
}

TEST_F(Export, AveragesCheckpoints) {
  const std::string first = "run/checkpoint_1_1.h5", last = "run/checkpoint_last.h5";
  succeed(fmt::format("export --path {0}:{1}:{1} --out mean", first, last));
  const Safetensors mean(dir_ / "mean/model.safetensors");
  const ModelFile files[] = {ModelFile(dir_ / first), ModelFile(dir_ / last)};
  int64_t moved = 0;
  for (const Parameter& parameter : parameters_of(files[0].description()->model)) {
    const std::vector<float> found = values_of(mean, parameter.name);
    std::vector<float> a(found.size()), b(found.size());
    files[0].read(parameter, 0, a);
    files[1].read(parameter, 0, b);
    for (size_t i = 0; i < found.size(); ++i) {
      ASSERT_EQ(found[i], static_cast<float>((a[i] + 2.0 * b[i]) / 3)) << parameter.name;
      moved += a[i] != b[i] ? 1 : 0;
    }
  }
  EXPECT_GT(moved, 100);
}

TEST_F(Export, RefusesAndLeavesNothing) {
  succeed(training("other", "--max-update 1 --decoder-layers 1"));
  expect_refusal("--path run/checkpoint_last.h5:other/checkpoint_last.h5 --out x", "--decoder-layers was");
  expect_refusal("--path run/checkpoint_last.h5 --out other", "other is there already");
  expect_refusal("--path run/checkpoint_last.h5 --out x --format hf", "Use --format fairseq");
  expect_refusal("--path run --out x", "name one of them");
  expect_refusal("--path model.pt --out x", "weft-from-fairseq");

  // Damage shows only at the end, when all has been written.
  const Path damaged = dir_ / "other/checkpoint_last.h5";
  const int64_t offset = hdf5::Archive::open(damaged).describe("/weights/decoder.layers.0.fc1.bias").offset.value();
  const float wrong = 0.125F;
  File(damaged, File::Mode::update).write_at(offset, std::as_bytes(std::span(&wrong, 1)));
  expect_refusal("--path other/checkpoint_last.h5 --out x", "does not match its checksum");
  std::filesystem::create_directory(dir_ / "empty");
  expect_refusal("--path other/checkpoint_last.h5 --out empty", "does not match its checksum");
  EXPECT_THAT(files_in("empty"), ElementsAre());
  succeed("export --path run/checkpoint_last.h5 --out empty/");
  EXPECT_THAT(files_in("empty"), ElementsAre("dict.txt", "fairseq.flags", "model.safetensors"));
}

// A translation model from fairseq, by way of weft-from-fairseq: tests/peers/record_fairseq_case.py.
class ConvertedModel : public ProgramTest {
 protected:
  const Path folder_ = source_dir() / "tests/interop/fairseq";
  const Path converted_ = folder_ / "converted.safetensors";
};

TEST_F(ConvertedModel, IsExportedWithAllThatFairseqHad) {
  succeed(fmt::format("export --path '{}' --out out", converted_.string()));
  EXPECT_THAT(files_in("out"), ElementsAre("dict.en.txt", "dict.xx.txt", "fairseq.flags", "model.safetensors"));
  const Safetensors ours(dir_ / "out/model.safetensors"), theirs(converted_);
  Words names;
  for (const auto& [name, entry] : ours.entries()) names.push_back(name);
  EXPECT_EQ(names, nlohmann::json::parse(read_file(folder_ / "case.json"))["names"].get<Words>());
  for (const auto& [name, entry] : theirs.entries()) EXPECT_EQ(values_of(ours, name), values_of(theirs, name)) << name;
  EXPECT_THAT(values_of(ours, "decoder.version"), ElementsAre(3));
}

TEST_F(ConvertedModel, ScoresAsInFairseq) {
  const nlohmann::json recorded = nlohmann::json::parse(read_file(folder_ / "case.json"));
  for (const char* language : {"en", "xx"}) {
    write_file(dir_ / fmt::format("text.{}", language), recorded[language].get<std::string>());
  }
  succeed("prep -s en -t xx --trainpref text --testpref text --joined-dictionary --destdir data");
  succeed(fmt::format("eval data --cpu --path '{}' --metrics-file scores", converted_.string()));
  EXPECT_NEAR(read_metrics(dir_ / "scores", "valid").at(0)["nll_loss"] * std::numbers::ln2,
              recorded["nats"].get<double>(), 1e-5);
}

TEST(Metadata, IsRefusedIfDamagedOrNewer) {
  const Safetensors file(source_dir() / "tests/interop/fairseq/converted.safetensors");
  const auto error_with = [&](const char* key, const char* value) {
    Safetensors::Metadata metadata = file.metadata();
    metadata[key] = value;
    return input_error_of([&] { from_metadata(metadata, "m"); });
  };
  EXPECT_EQ(error_with("format", "pt"), "");
  EXPECT_THAT(error_with("weft.version", "99"), HasSubstr("has version 99"));
  EXPECT_THAT(error_with("weft.model", "{}"), HasSubstr("family"));
  EXPECT_THAT(error_with("weft.tokenizer", R"({"kind": "none", "files": {"dict.txt": "0g"}})"),
              HasSubstr("hexadecimal"));
  EXPECT_THAT(error_with("weft.tokenizer", R"({"kind": "none", "files": {"../x": ""}})"), HasSubstr("'../x'"));
}

}  // namespace
}  // namespace weft::test
