// Files that are well formed but lie, and names in them that point elsewhere. The fuzzers' findings belong here.

#include <hdf5.h>

#include "checkpoint/folder/after_save.hpp"
#include "checkpoint/folder/lease.hpp"
#include "core/limits.hpp"
#include "corpus/parallel_corpus.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "infer/translator.hpp"
#include "interop/export.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "support/program.hpp"
#include "tokenize/added_languages.hpp"
#include "tokenize/dictionary.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class CraftedFiles : public ProgramTest {
 protected:
  // A token file of zeros, to which `more` adds.
  void write_tokens(const std::function<void(hdf5::Archive&)>& more) const {
    fs::create_directories(tokens_.parent_path());
    hdf5::Archive archive = hdf5::Archive::create(tokens_);
    archive.set_int("/", "vocab_size", 5);
    archive.create_dataset("/tokens", hdf5::Type::u8, {100});
    more(archive);
    archive.close();
  }

  void edit_tokens(const std::function<void(hid_t)>& edit) const {
    const Handle<hid_t, H5Fclose> file(H5Fopen(tokens_.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
    edit(file.get());
  }

  std::string error_of_tokens() const {
    return input_error_of([&] { open_corpus(tokens_.parent_path(), "train"); });
  }

  const Path tokens_ = dir_ / "data/train.h5";
};

CheckpointHeader valid_header() {
  return {.model = configure_model({.arch = "transformer"}, {.size = 8, .eos_id = 2, .pad_id = 1}, 16),
          .progress = {.epoch_batches = 1, .batches_per_update = 1}};
}

TEST_F(CraftedFiles, NamesOfATokenizerAndItsFiles) {
  for (const TokenizerSpec& spec :
       {TokenizerSpec{"none", {{".profile", ""}}}, {"none", {{"a\nb", ""}}}, {"none", {{"\xFF", ""}}}, {"\xFF"}}) {
    write_tokens([&](hdf5::Archive& archive) { write_tokenizer(archive, spec); });
    EXPECT_THAT(error_of_tokens(), HasSubstr("cannot be the name"));
  }
}

TEST_F(CraftedFiles, ManyLinksToOneFileOfATokenizer) {
  write_tokens([](hdf5::Archive& archive) { write_tokenizer(archive, {"none", {{"a", "text"}}}); });
  edit_tokens([](hid_t file) {
    for (int link = 0; link < 64; ++link) {
      H5Lcreate_hard(file, "/tokenizer/a", file, fmt::format("/tokenizer/{}", link).c_str(), H5P_DEFAULT, H5P_DEFAULT);
    }
  });
  EXPECT_THAT(error_of_tokens(), HasSubstr("64 files"));
}

TEST_F(CraftedFiles, ManyFilesOfATokenizerInAnExport) {
  ModelDescription model{.model = valid_header().model};
  const auto error = [&] { return input_error_of([&] { from_metadata(to_metadata(model), "model.safetensors"); }); };
  for (int file = 0; file < 64; ++file) model.tokenizers.source.files[std::to_string(file)] = "text";
  EXPECT_EQ(error(), "");
  model.tokenizers.source.files["more"] = "";
  EXPECT_THAT(error(), AllOf(HasSubstr("model.safetensors"), HasSubstr("64 files")));
}

TEST_F(CraftedFiles, DataThatIsCompressedTwice) {
  write_tokens([](hdf5::Archive&) {});
  edit_tokens([](hid_t file) {
    const hsize_t size = 2;
    const Handle<hid_t, H5Sclose> space(H5Screate_simple(1, &size, nullptr));
    const Handle<hid_t, H5Pclose> creation(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_chunk(creation.get(), 1, &size);
    H5Pset_deflate(creation.get(), 1);
    H5Pset_deflate(creation.get(), 1);
    H5Dclose(H5Dcreate2(file, "/offsets", H5T_STD_U64LE, space.get(), H5P_DEFAULT, creation.get(), H5P_DEFAULT));
  });
  EXPECT_THAT(error_of_tokens(), HasSubstr("compressed twice"));
}

TEST_F(CraftedFiles, ASentenceOfAnyLength) {
  constexpr int64_t kTokens = limits::kSequenceTokens + 1;
  fs::create_directories(tokens_.parent_path());
  hdf5::Archive archive = hdf5::Archive::create(tokens_);
  archive.set_int("/", "vocab_size", 5);
  archive.create_dataset("/tokens", hdf5::Type::u8, {kTokens});
  const int64_t place = archive.create_dataset("/offsets", hdf5::Type::u64, {2});
  archive.close();
  const std::array<int64_t, 2> offsets{0, kTokens};
  File(tokens_, File::Mode::update).write_at(place, std::as_bytes(std::span(offsets)));
  EXPECT_THAT(input_error_of([&] { read_sentence(*open_corpus(tokens_.parent_path(), "train"), 0); }),
              HasSubstr("line 1 has more than 16,777,216 tokens"));
}

TEST_F(CraftedFiles, LanguagesThatAreNoNames) {
  write_tokens([](hdf5::Archive& archive) {
    archive.create_group("/source");
    archive.set_string("/", "source_lang", "x/../../y");
  });
  EXPECT_THAT(input_error_of([&] { open_parallel_corpus(dir_ / "data", "train", {}); }), HasSubstr("source_lang"));
  EXPECT_THAT(input_error_of([&] { has_parallel_split(dir_.path(), "train", {"x/../../y", "en"}); }),
              HasSubstr("cannot be a language"));
  const ModelDescription model{.model = valid_header().model, .source_lang = "en\n--user-dir=x"};
  EXPECT_THAT(input_error_of([&] { plan_fairseq_export(model); }), HasSubstr("--source-lang"));
}

TEST_F(CraftedFiles, ALeaseWhoseProcessIsAPath) {
  std::string claim;
  {
    const Lease lease(dir_.path());
    claim = read_file(dir_ / "weft.lease");
  }
  write_file(dir_ / "stat", ")");
  write_file(dir_ / "weft.lease", fmt::format("host ..{} 1{}", dir_.path().string(), claim.substr(claim.rfind(' '))));
  const Lease lease(dir_.path());
  EXPECT_EQ(read_file(dir_ / "weft.lease"), claim);
}

TEST_F(CraftedFiles, PendingNamesThatAreNoFiles) {
  write_file(dir_ / "checkpoint1.h5", "");
  write_file(dir_ / "after-save.pending",
             fmt::format("..\n.\n{}\ncheckpoint1.h5\ncheckpoint1.h5{}x", std::string(300, 'a'), '\0'));
  EXPECT_THAT(AfterSave("", dir_.path()).pending(), testing::ElementsAre("checkpoint1.h5"));
}

TEST_F(CraftedFiles, AVocabSizeFarFromThatOfTheTokenizer) {
  fs::copy(source_dir() / "tests/interop/pairs/nllb", dir_.path());
  const auto error_with = [&](int64_t size) {
    write_file(dir_ / kHfConfig, fmt::format(R"({{"model_type": "m2m_100", "vocab_size": {}}})", size));
    return input_error_of([&] {
      TokenizerSpec spec = pair_tokenizer_for_data(dir_.path(), PairSide::target);
      add_languages(spec, "sme_Latn");
    });
  };
  EXPECT_EQ(error_with(1000), "");
  EXPECT_THAT(error_with(INT32_MAX), HasSubstr("vocab_size is 2147483647, but its tokenizer has only"));
  EXPECT_THAT(error_with(INT64_MIN), HasSubstr("but vocab_size is -9223372036854775808"));
}

TEST_F(CraftedFiles, StoredSettingsThatNestTooDeeply) {
  const std::string deep = R"({"a": )" + std::string(200, '[') + std::string(200, ']') + "}";
  const TokenizerSpec tokenizer{"bytes", {{"tokenizer_config.json", deep}}};
  const ModelDescription model{configure_model({.arch = "gpt2"}, {257, 256}, 16), {tokenizer}};
  EXPECT_THAT(input_error_of([&] { plan_hf_export(model, DType::f32); }), HasSubstr("nests more than 100 deep"));
}

TEST_F(CraftedFiles, ATranslatorWhoseStoredSettingsNameNoEndToken) {
  const std::string json = read_file(source_dir() / "tests/interop/hf/llama/tokenizer.json");
  const auto exported = [&](const TokenizerSpec& tokenizer, int32_t eos_id) {
    const ModelSpec model = configure_model({.arch = "transformer"}, {300, eos_id, 1}, 16);
    return plan_hf_export(in_hf_family({model, {tokenizer, tokenizer}}), DType::f32).files.at(kTokenizerJsonRole);
  };
  const TokenizerSpec with_settings{
      "hf", {{kTokenizerJsonRole, json}, {kEosTokenRole, "<|endoftext|>"}, {"tokenizer_config.json", "{}"}}};
  for (const TokenizerSpec& tokenizer : {with_settings, TokenizerSpec{"sentencepiece", {{kTokenizerJsonRole, json}}}}) {
    EXPECT_THAT(exported(tokenizer, 0), HasSubstr(R"({"SpecialToken":{"id":"<|endoftext|>")"));
    EXPECT_THAT(input_error_of([&] { exported(tokenizer, 299); }), HasSubstr("lacks its end token, id 299"));
  }
}

TEST_F(CraftedFiles, ATokenizerWithMoreIdsThanItsModel) {
  write_tokens([](hdf5::Archive& archive) { write_tokenizer(archive, {"bytes"}); });
  succeed(training("run", "--max-update 1 --disable-validation"));
  const Outcome outcome = run("generate --cpu --path run/checkpoint_last.h5", "1", "text\n");
  EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
  EXPECT_THAT(outcome.errors, HasSubstr("has 5 ids, but its tokenizer has 257"));
}

TEST_F(CraftedFiles, ADictionaryWithFewerIdsThanItsModel) {
  for (const char* kind : {"none", "bytes"}) {
    EXPECT_EQ(make_tokenizer({kind, {{kDictionaryRole, "97 1\n"}}})->decode(std::array{5}), "<unk>");
  }
}

TEST_F(CraftedFiles, NumbersInACheckpointsHeader) {
  const auto error_with = [](const std::string& key, const std::string& value) {
    std::string json = to_json(valid_header());
    const size_t at = json.find(fmt::format(R"("{}": )", key)) + key.size() + 4;
    return input_error_of([&] { header_from_json(json.replace(at, json.find_first_of(",\n", at) - at, value)); });
  };
  EXPECT_EQ(error_with("updates", "7"), "");
  EXPECT_THAT(error_with("updates", "1e300"), HasSubstr("updates is not a whole number"));
  EXPECT_THAT(error_with("end-of-text id", "4294967298"),
              HasSubstr("end-of-text id is 4294967298, but must be from 0 to 7"));
  EXPECT_THAT(error_with("epoch", "9223372036854775807"), HasSubstr("epoch is 9223372036854775807"));
  EXPECT_THAT(error_with("epoch_batches", "0"), HasSubstr("epoch_batches is 0"));
  EXPECT_THAT(error_with("loss_scale", "0"), HasSubstr("loss_scale is 0"));
  EXPECT_THAT(error_with("threads", "1000000"), HasSubstr("threads"));
  EXPECT_THAT(error_with("--dropout", "1"), HasSubstr("--dropout is 1"));
  EXPECT_THAT(error_with("source_lang", R"("../x")"), HasSubstr("cannot be a language"));
  EXPECT_THAT(error_with("norm epsilon", "-1"), HasSubstr("norm epsilon"));
  EXPECT_THAT(error_with("source positions", R"("rotary")"), HasSubstr("rotary positions"));
  EXPECT_THAT(error_with("--decoder-attention-heads", "1048576"), HasSubstr("wide together"));
}

TEST_F(CraftedFiles, AnAdapterOnAPartOfAFusedModule) {
  const auto error_with = [](const std::string& stack, const Words& modules) {
    CheckpointHeader header = valid_header();
    header.model.tuning = {.rank = 2, .fuses_attention = true, .fuses_mlp = true};
    for (const std::string& module : modules)
      header.model.tuning.targets.push_back(fmt::format("{}.layers.*.{}", stack, module));
    return input_error_of([&] { header_from_json(to_json(header)); });
  };
  for (const char* stack : {"encoder", "decoder"}) {
    EXPECT_EQ(error_with(stack, {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "fc2"}), "");
    // This model has no gate.
    for (const Words& modules :
         {Words{"self_attn.k_proj", "self_attn.v_proj"}, Words{"self_attn.q_proj", "self_attn.v_proj"}, Words{"fc1"},
          Words{"gate_proj", "fc1"}})
      EXPECT_THAT(error_with(stack, modules), HasSubstr("part of a fused module"));
  }
}

TEST_F(CraftedFiles, NumbersInASafetensorsHeader) {
  const auto error_of = [&](const std::string& header) {
    const uint64_t length = header.size();
    write_file(dir_ / "file", std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + "1234");
    return input_error_of([&] { const Safetensors file(dir_ / "file"); });
  };
  const std::string tensor = R"({"dtype": "F32", "shape": [1], "data_offsets": [0, 4]})";
  EXPECT_EQ(error_of(R"({"a": )" + tensor + "}"), "");
  EXPECT_THAT(error_of(fmt::format(R"({{"a": {0}, "b": {0}}})", tensor)), HasSubstr("overlap"));
  EXPECT_THAT(error_of(R"({"a": {"dtype": "F32", "shape": [1e300], "data_offsets": [0, 4]}})"), HasSubstr("whole"));
  EXPECT_THAT(error_of("null"), HasSubstr("not a JSON table"));
}

TEST_F(CraftedFiles, EndIdsThatWouldWrap) {
  const TokenizerSpec spec{.files = {{kHfConfig, R"({"eos_token_id": [3, 18446744073709551615]})"}}};
  EXPECT_THAT(end_ids(spec, {.size = 8, .eos_id = 2}), testing::ElementsAre(2, 3));
}

}  // namespace
}  // namespace weft::test
