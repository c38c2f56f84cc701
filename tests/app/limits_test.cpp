// Past each limit of docs/limits.md Weft refuses, in little time and memory, whatever a file claims.

#include "core/limits.hpp"
#include "families/family.hpp"

#include <hdf5.h>

#include "checkpoint/format.hpp"
#include "checkpoint/header.hpp"
#include "core/text.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "interop/safetensors.hpp"
#include "support/program.hpp"
#include "support/refusal.hpp"
#include "support/sanitizers.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::HasSubstr;

class Limits : public ProgramTest {
 protected:
  Outcome run_capped(const std::string& arguments, const std::string& input = "") const {
    Words command = weft_command(arguments);
    if (!is_sanitized()) command.insert(command.begin(), {"prlimit", "--data=700000000", "--cpu=20"});
    return Process(command, {dir_.path(), {fmt::format("OMP_NUM_THREADS={}", threads_)}, input}).finish();
  }

  void expect_refused(const std::string& arguments, const Words& phrases, const std::string& input = "") const {
    SCOPED_TRACE(arguments);
    expect_refusal(run_capped(arguments, input), phrases);
    EXPECT_FALSE(fs::exists(dir_ / "out"));
  }

  void write_sparse(const std::string& name, const std::string& start, int64_t bytes) const {
    write_file(dir_ / name, start);
    fs::resize_file(dir_ / name, bytes);
  }

  void write_safetensors(const std::string& name, const std::string& header, uint64_t length) const {
    write_sparse(name, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header,
                 static_cast<int64_t>(length) + 64);
  }

  // With a true checksum, and no arrays.
  void write_checkpoint(const std::string& header) const {
    hdf5::Archive archive = hdf5::Archive::create(dir_ / "model.h5");
    archive.set_string("/", "format", checkpoint_format::kFormat);
    archive.set_int("/", "format_version", 1);
    archive.set_uint("/", "header_checksum", checkpoint_format::header_checksum(header, {}));
    archive.write_blob(checkpoint_format::kHeader, header);
    archive.close();
  }

  // A token file that has these many files of a tokenizer.
  void write_tokens(int64_t vocabulary, int64_t tokens = 100, int files = 0) const {
    fs::create_directory(dir_ / "data");
    hdf5::Archive archive = hdf5::Archive::create(dir_ / "data/train.h5");
    archive.set_int("/", "vocab_size", vocabulary);
    archive.create_dataset("/tokens", hdf5::Type::u32, {tokens});
    for (int file = 0; file < files; ++file) archive.write_blob(fmt::format("/tokenizer/{}", file), "text");
    if (files > 0) archive.set_string("/tokenizer", "kind", "none");
    archive.close();
  }

  // Adds a compressed dictionary, of which only the first chunk is stored.
  void claim_dictionary(hsize_t bytes, hsize_t chunk) const {
    const Handle<hid_t, H5Fclose> file(H5Fopen((dir_ / "data/train.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
    const hsize_t most = H5S_UNLIMITED;
    const Handle<hid_t, H5Sclose> space(H5Screate_simple(1, &bytes, &most));
    const Handle<hid_t, H5Pclose> creation(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_chunk(creation.get(), 1, &chunk);
    H5Pset_deflate(creation.get(), 1);
    const Handle<hid_t, H5Dclose> dataset(H5Dcreate2(file.get(), "/tokenizer/dict.txt", H5T_STD_U8LE, space.get(),
                                                     H5P_DEFAULT, creation.get(), H5P_DEFAULT));
    const hsize_t first = 0;
    H5Sselect_elements(space.get(), H5S_SELECT_SET, 1, &first);
    const Handle<hid_t, H5Sclose> one(H5Screate(H5S_SCALAR));
    ASSERT_GE(H5Dwrite(dataset.get(), H5T_NATIVE_UINT8, one.get(), space.get(), H5P_DEFAULT, "a"), 0);
  }

  int64_t threads_ = 1;
  const std::string train_ = training("run", "--disable-validation --max-update 1 ");
  const std::string prep_ = "prep --workers 1 --destdir out --trainpref ";
  const std::string nested_ = R"({"model_type":)" + std::string(300'000, '[') + std::string(300'000, ']') + "}";
};

TEST(JsonLimits, CountOnlyWhatLiesOutsideStrings) {
  const std::string deepest(limits::kJsonDepth, '[');
  EXPECT_EQ(limits::json_excess(deepest + R"("[\"[", "\\" ] [)"), "");
  EXPECT_THAT(limits::json_excess(deepest + R"("]\\" {)"), HasSubstr("nests"));
  EXPECT_EQ(limits::json_excess(deepest + R"("[)"), "");
}

TEST_F(Limits, OfFilesThatAreReadWhole) {
  write_file(dir_ / "text", "a b\n");
  write_sparse("huge", "", int64_t{1} << 36);
  expect_refused(prep_ + "text --srcdict huge", {"huge", "256 MiB"});
  expect_refused(prep_ + "text --bpe hf --tokenizer-json /dev/zero", {"/dev/zero", "256 MiB"});
  expect_refused("train --input huge", {"huge", "too large"});
  expect_refused("train --input /dev/zero", {"/dev/zero", "1.00 MiB"});
  write_safetensors("m.safetensors", "{", Safetensors::kMaxHeaderBytes + 1);
  expect_refused("export --path m.safetensors --out out", {"m.safetensors", "length of a header"});
}

TEST_F(Limits, OfNesting) {
  write_file(dir_ / "text", "a b\n");
  write_file(dir_ / "model/config.json", nested_);
  const Words phrases{"model/config.json", "nests more than 100 deep"};
  expect_refused("export --path model --out out", phrases);
  expect_refused(prep_ + "text --bpe hf --tokenizer-json model/config.json", phrases);
  expect_refused(prep_ + "text --bpe gpt2 --gpt2-encoder-json model/config.json --gpt2-vocab-bpe text", phrases);
  expect_refused(prep_ + "model/config.json --bpe bytes --documents jsonl", phrases);
  expect_refused("report model/config.json --out out", {"config.json", "no update"});
  write_safetensors("m.safetensors", nested_, nested_.size());
  expect_refused("export --path m.safetensors --out out", {"m.safetensors", "nests"});
  write_checkpoint(nested_);
  expect_refused("export --path model.h5 --out out", {"model.h5", "nests"});
}

TEST_F(Limits, OfValuesInJson) {
  std::string json = "[";
  for (int64_t value = 0; value < limits::kJsonValues; ++value) json += "{},";
  fs::copy(source_dir() / "tests/interop/hf/llama", dir_ / "model");
  write_file(dir_ / "model/model.safetensors.index.json", json + "{}]");
  expect_refused("export --path model --out out", {"index.json", "8,388,608 values"});
}

TEST_F(Limits, OfLines) {
  write_sparse("text", R"({"text": ")", 4 * limits::kJsonLineBytes);
  expect_refused(prep_ + "text --bpe bytes --documents jsonl", {"text, line 1", "more than 256 MiB"});
  fs::copy(source_dir() / "tests/interop/hf/gpt2", dir_ / "model");
  expect_refused("generate --cpu --path model", {"standard input, line 1", "16.0 MiB"},
                 std::string(limits::kInputLineBytes + limits::kMiB, 'a'));

  // A crash can leave a run of zeros in a metrics file, and the lines around it are still of use.
  const std::string update = R"({"kind":"update","num_updates":1,"loss":2})";
  write_sparse("metrics", "\n", 4 * limits::kWholeFileBytes);
  const std::string end = "\n" + update + "\n";
  File(dir_ / "metrics", File::Mode::update).write_at(4 * limits::kWholeFileBytes, std::as_bytes(std::span(end)));
  const Outcome outcome = run_capped("report metrics --out page.html");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_THAT(outcome.all(), HasSubstr("line 2"));
}

TEST_F(Limits, OfPackedText) {
  const std::string magic = "\x28\xB5\x2F\xFD";
  std::string bomb = magic + "\0\x38"s;                                  // a window of 128 KiB
  for (int block = 0; block < 20'000; ++block) bomb += "\x02\0\x10\n"s;  // which is filled with one byte
  write_file(dir_ / "bomb.zst", bomb);
  expect_refused(prep_ + "bomb.zst", {"bomb.zst", "2048 times"});
  write_file(dir_ / "window.zst", magic + "\0\xA8\x03\0\x10\n"s);  // of 2 GiB
  expect_refused(prep_ + "window.zst", {"window.zst", "too much memory"});
  write_file(dir_ / "size.gz",
             "\x1F\x8B\x08\0\0\0\0\0\0\x03\x03\0\0\0\0\0\xFF\xFF\xFF\xFF"s);  // empty, but claims 4 GiB
  expect_refused(prep_ + "size.gz", {"size.gz", "length"});
}

TEST_F(Limits, OfCompressedDatasets) {
  write_tokens(10, 100, 1);
  claim_dictionary(limits::kWholeFileBytes, 1000);
  expect_refused(train_, {"train.h5", "claims 256 MiB"});
  write_tokens(10, 100, 1);
  claim_dictionary(100, limits::kCompressedChunkBytes + 1);
  expect_refused(train_, {"train.h5", "chunks of more than 32.0 MiB"});
}

// HDF5 takes kilobytes for each chunk of a read.
TEST_F(Limits, OfTinyChunks) {
  constexpr int64_t kChunks = 500'000;
  write_tokens(10, 100, 1);
  claim_dictionary(kChunks, 1);
  expect_refused(train_, {"train.h5", "more chunks than a file"});
  write_tokens(10, kChunks / 4, 1);
  claim_dictionary(kChunks, 1);
  const Outcome outcome = run_capped(train_);
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
}

TEST_F(Limits, OfTokenizers) {
  write_tokens(10, 100, limits::kTokenizerFiles + 1);
  expect_refused(train_, {"train.h5", "64 files"});
  write_file(dir_ / "text", "a b\n");
  write_file(dir_ / "tokenizer.json",
             R"({"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {}, "merges": []},)"
             R"("added_tokens": [{"id": 0, "content": ")" +
                 std::string(limits::kAddedTokenBytes + 1, 'a') + "\"}]}");
  expect_refused(prep_ + "text --bpe hf --tokenizer-json tokenizer.json --eos-token a",
                 {"tokenizer.json", "at most 1024 bytes"});
}

TEST_F(Limits, OfModelsAndThreads) {
  write_tokens(limits::kVocabulary + 1);
  expect_refused(train_, {"train.h5", "vocab_size", "2147483647"});
  write_tokens(limits::kVocabulary);
  expect_refused(train_ + "--decoder-embed-dim 512", {"TiB"});
  write_tokens(10);
  for (const auto& [flag, most] : {std::pair{"--tokens-per-sample", limits::kSequenceTokens},
                                   {"--decoder-layers", limits::kLayers},
                                   {"--decoder-embed-dim", limits::kWidth},
                                   {"--decoder-ffn-embed-dim", limits::kInnerWidth},
                                   {"--threads", limits::kThreads}}) {
    expect_refused(fmt::format("{}{} {}", train_, flag, most + 2), {flag, std::to_string(most)});
  }
  expect_refused(train_ + "--decoder-embed-dim 514", {"head", "256"});
  threads_ = limits::kThreads + 1;
  expect_refused(train_, {"OMP_NUM_THREADS", "4096"});
}

// No weights stand behind sinusoids, so a small file can allow any length.
TEST_F(Limits, RoomForALongContextIsMadeOnlyWhenAskedFor) {
  prepare_data();
  succeed(training(
      "run", fmt::format("--max-update 1 --disable-validation --max-target-positions {}", limits::kSequenceTokens)));
  const std::string generate = "generate --cpu --path run/checkpoint_last.h5 --max-len-b 2 ";
  const Outcome outcome = run_capped(generate, "w1\n");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  expect_refused(generate + fmt::format("--max-target-positions {}", limits::kSequenceTokens + 1), {"16777216"});
}

TEST_F(Limits, ScoringTakesTheSampleLengthOfTrainingOnlySoFar) {
  write_file(dir_ / "train.txt", "a a\n");
  write_file(dir_ / "valid.txt", join(Words(limits::kUnaskedContextTokens, "a"), " "));
  succeed("prep --trainpref train.txt --validpref valid.txt --destdir data");
  succeed(fmt::format("{}--sample-break-mode eos --tokens-per-sample {}", train_, limits::kSequenceTokens));
  const Outcome outcome = run_capped("eval data --cpu --path run/checkpoint_last.h5 --gen-subset valid");
  EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
  EXPECT_THAT(outcome.all(), HasSubstr("samples have 65,536 tokens, not the 16,777,216 of training"));
}

// The model would fit this machine, but not the cap.
TEST_F(Limits, AModelIsNotAllocatedBeforeItsFileIsKnownToHoldIt) {
  write_checkpoint(to_json({.model = configure_model({"gpt2", {{"decoder-layers", 36}}}, {.size = 257}, 16),
                            .progress = {.epoch_batches = 1, .batches_per_update = 1}}));
  expect_refused("generate --cpu --path model.h5", {"model.h5", "too small for the model"});

  write_file(dir_ / "model/config.json", R"({"model_type": "gpt2", "vocab_size": 400000})");
  const std::string header = R"({"wte.weight": {"dtype": "I8", "shape": [400000, 768], "data_offsets": [0, 0]}})";
  write_safetensors("model/model.safetensors", header, header.size());
  expect_refused("generate --cpu --path model", {"wte.weight", "I8"});
}

// It spans hundreds of chunks, and only one of them may read through it.
TEST_F(Limits, TheLongestLineOfJsonTakesLinearTime) {
  const std::string document = R"({"text": "a"})";
  write_file(dir_ / "text.jsonl", document + "\n" + std::string(limits::kJsonLineBytes, ' ') + "\r\n" + document);
  const Outcome outcome = run_capped(prep_ + "text.jsonl --bpe bytes");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  EXPECT_THAT(outcome.output, HasSubstr("2 documents"));
}

TEST_F(Limits, OfExperts) {
  write_tokens(10);
  const std::string mixture = train_ +
                              "--no-save --arch mixtral --activation-dropout 0 --decoder-embed-dim 4 "
                              "--decoder-kv-heads 1 --decoder-ffn-embed-dim 1 --decoder-layers 1 --experts ";
  const Outcome outcome = run_capped(fmt::format("{0}{1} --active-experts {1}", mixture, limits::kExperts));
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
  expect_refused(mixture + "1025", {"--experts", "1024"});
  expect_refused(mixture + "1024 --decoder-layers 65", {"--experts 1024 times --decoder-layers 65", "65536"});
  write_tokens(10, 1 << 22);
  expect_refused(mixture + "1024 --active-experts 1024 --batch-size 131072", {"2^31 - 1 rows", "--batch-size"});
}

TEST_F(Limits, OfHeadsAndAdapters) {
  write_tokens(10);
  const std::string llama = train_ + "--arch llama --decoder-kv-heads 1 --decoder-head-dim ";
  expect_refused(llama + "258", {"--decoder-head-dim is 258", "256"});
  expect_refused(llama + "256 --decoder-attention-heads 16385", {"--decoder-attention-heads 16385", "4194304"});
  expect_refused(fmt::format("{}--lora-rank {}", train_, limits::kWidth + 1), {"--lora-rank", "1048576"});
  expect_refused(train_ + R"(--freeze fc1,x\d{1,2}y,fc2)", {R"(--freeze x\d{1,2}y matches no parameter)"});
}

TEST_F(Limits, AnAdapterWithAnyAlphaIsReadBackFromItsExport) {
  fs::copy(source_dir() / "tests/interop/hf/gpt2", dir_ / "base");
  write_file(dir_ / "text", "we go now and then\n");
  succeed("prep --model base --trainpref text --destdir own");
  for (const char* alpha : {"1e-9", "1e9"}) {
    succeed(
        fmt::format("train own --finetune-from-model base --lora-rank 1 --lora-alpha {0} --save-dir {0} --lr 1e-9 "
                    "--batch-size 1 --max-update 1 --disable-validation --cpu",
                    alpha));
    succeed(fmt::format("export --path {0}/checkpoint_last.h5 --format peft --out {0}/peft", alpha));
    succeed(fmt::format("eval own --gen-subset train --cpu --path {}/peft", alpha));
  }
}

TEST_F(Limits, AMixMayOpenFilesUpToTheHardLimit) {
  Words folders;
  for (int corpus = 0; corpus < 150; ++corpus) {
    write_tokens(10, 20 + corpus);
    fs::rename(dir_ / "data", dir_ / folders.emplace_back(std::to_string(corpus)));
  }
  const auto run_with = [&](const std::string& open_files) {
    Words command = weft_command(train_ + "--data-weights " + join(Words(folders.size(), "1"), ","));
    *std::ranges::find(command, "data") = join(folders, ":");
    command.insert(command.begin(), {"prlimit", "--nofile=" + open_files});
    return Process(command, launch()).finish();
  };
  expect_refusal(run_with("256:256"), {"too many files", "`ulimit -Hn` is 256"});
  const Outcome outcome = run_with("128:512");
  EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
}

TEST_F(Limits, ALongListOfLanguagesTakesLinearTime) {
  std::string languages;
  for (int language = 0; language < 300'000; ++language) languages += fmt::format("l{}\n", language);
  write_file(dir_ / "languages", languages + "l299999\n");
  expect_refused(train_ + "--lang-dict languages", {"--lang-dict", "l299999 twice"});
}

TEST_F(Limits, AConfigThatWasEditedWrongIsRefusedByItsLine) {
  write_file(dir_ / "model/config.json", "{\r\n  \"model_type\": \"gpt2\",\r\n }\r\n");
  expect_refused("export --path model --out out", {"model/config.json", "line 3, at byte 2", "comma"});
  write_file(dir_ / "model/config.json", R"({"model_type": "gp)");
  expect_refused("export --path model --out out", {"model/config.json", "ends too early"});
}

}  // namespace
}  // namespace weft::test
