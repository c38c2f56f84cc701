#include "corpus/corpus.hpp"

#include <hdf5.h>

#include <map>
#include <numeric>
#include <random>

#include "corpus/data_folders.hpp"
#include "corpus/token_file.hpp"
#include "hdf5/archive.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using test::input_error_of;
using testing::ElementsAre;
using testing::HasSubstr;

// A token file as another program would write it.
struct ForeignFile {
  std::vector<int64_t> tokens{1, 2, 3, 4};
  std::vector<int64_t> offsets;
  std::map<std::string, int64_t> attributes{{"vocab_size", 10}};
  hid_t type = H5T_STD_U16LE;
  bool compressed = false;
  const char* name = "tokens";
  hsize_t chunk = 1000;
  std::vector<int64_t> scored;
  hid_t scored_type = H5T_STD_U8LE;
};

class TokenFiles : public testing::Test {
 protected:
  std::unique_ptr<Corpus> open(const ForeignFile& contents) {
    const std::string split = fmt::format("train{}", ++files_);
    const hid_t file = H5Fcreate((dir_ / (split + ".h5")).c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    const auto add = [&](const char* name, hid_t type, const std::vector<int64_t>& values) {
      const hsize_t size = values.size();
      const hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
      if (contents.compressed) {
        H5Pset_chunk(creation, 1, &contents.chunk);
        H5Pset_deflate(creation, 1);
      }
      const hid_t space = H5Screate_simple(1, &size, nullptr);
      const hid_t dataset = H5Dcreate2(file, name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
      if (H5Tget_class(type) == H5T_ENUM) {
        const std::vector<int8_t> bytes(values.begin(), values.end());
        H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data());
      } else {
        H5Dwrite(dataset, H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data());
      }
      H5Dclose(dataset);
    };
    add(contents.name, contents.type, contents.tokens);
    if (!contents.offsets.empty()) add("offsets", H5T_STD_U64LE, contents.offsets);
    if (!contents.scored.empty()) add("scored", contents.scored_type, contents.scored);
    for (const auto& [name, value] : contents.attributes) {
      const hid_t id = H5Acreate2(file, name.c_str(), H5T_STD_I64LE, H5Screate(H5S_SCALAR), H5P_DEFAULT, H5P_DEFAULT);
      H5Awrite(id, H5T_NATIVE_INT64, &value);
      H5Aclose(id);
    }
    H5Fclose(file);
    return open_corpus(dir_.path(), split);
  }

  std::string error_of(const ForeignFile& contents) {
    return input_error_of([&] { open(contents); });
  }

  test::TempDir dir_;
  int files_ = 0;
};

TEST_F(TokenFiles, OneReadMaySpanThousandsOfChunks) {
  ForeignFile contents{.tokens = std::vector<int64_t>(7001), .compressed = true, .chunk = 3};
  std::mt19937 random(1);
  std::ranges::generate(contents.tokens, [&] { return random() % 10; });
  open(contents);
  std::vector<int64_t> values(contents.tokens.size() - 5);
  hdf5::Archive::open(dir_ / "train1.h5").read("/tokens", 5, std::span(values));
  EXPECT_TRUE(std::ranges::equal(values, std::span(contents.tokens).subspan(5)));
}

TEST_F(TokenFiles, NeedOnlyTokensAndAVocabularySize) {
  const auto corpus = open({});
  EXPECT_EQ(corpus->info().vocabulary, (Vocabulary{.size = 10, .eos_id = 9, .pad_id = -1}));
  EXPECT_EQ(corpus->info().documents, 1);
  EXPECT_EQ(corpus->info().tokenizer->kind, "");
  std::vector<int64_t> offsets(2);
  corpus->read_offsets(0, offsets);
  EXPECT_THAT(offsets, ElementsAre(0, 4));
  EXPECT_NE(open({.tokens = {1, 2, 3, 5}})->info().digest, corpus->info().digest);
  EXPECT_TRUE(has_split(dir_.path(), "train1"));
  EXPECT_FALSE(has_split(dir_.path(), "valid"));
}

TEST_F(TokenFiles, ReadAlikeInEveryTypeAndLayout) {
  ForeignFile contents{.tokens = std::vector<int64_t>(10'000), .attributes = {{"vocab_size", 10'000}}};
  std::iota(contents.tokens.begin(), contents.tokens.end(), 0);
  const uint64_t digest = open(contents)->info().digest;
  for (const hid_t type : {H5T_STD_U16LE, H5T_STD_U16BE, H5T_STD_U32LE, H5T_STD_U64LE, H5T_STD_I64LE}) {
    for (const bool compressed : {false, true}) {
      contents.type = type;
      contents.compressed = compressed;
      const auto corpus = open(contents);
      std::vector<int32_t> ids(9000);
      corpus->read_tokens(1000, ids);
      EXPECT_TRUE(std::equal(ids.begin(), ids.end(), contents.tokens.begin() + 1000));
      EXPECT_EQ(corpus->info().digest, digest);
    }
  }
}

TEST_F(TokenFiles, AreCheckedAsTheyAreRead) {
  const auto corpus = open({.tokens = {1, 10, -1, 2},
                            .offsets = {0, 3, 2, 4},
                            .attributes = {{"vocab_size", 10}, {"digest", 1}},
                            .type = H5T_STD_I32LE});
  std::vector<int32_t> id(1);
  std::vector<int64_t> offset(1);
  EXPECT_THAT(input_error_of([&] { corpus->read_tokens(1, id); }), HasSubstr("train1.h5: token 1 has the id 10"));
  EXPECT_THAT(input_error_of([&] { corpus->read_tokens(2, id); }), HasSubstr("has the id -1"));
  EXPECT_THAT(input_error_of([&] { corpus->read_offsets(2, offset); }), HasSubstr("does not at element 2"));
  EXPECT_THROW(corpus->read_tokens(4, id), Error);
}

TEST_F(TokenFiles, AreRefusedWithTheCause) {
  EXPECT_THAT(input_error_of([&] { open_corpus(dir_ / "absent", "train"); }), HasSubstr("absent: No such file"));
  EXPECT_THAT(input_error_of([&] { open_corpus(dir_.path(), "valid"); }), HasSubstr("valid.h5 is missing"));
  EXPECT_THAT(error_of({.tokens = {}}), HasSubstr("has no tokens"));
  EXPECT_THAT(error_of({.name = "other"}), HasSubstr("is not a token file"));
  EXPECT_THAT(error_of({.type = H5T_IEEE_F32LE}), HasSubstr("array of integers"));
  EXPECT_THAT(error_of({.attributes = {{"eos_id", 1}}}), HasSubstr("no attribute vocab_size"));
  EXPECT_THAT(error_of({.attributes = {{"vocab_size", 0}}}), HasSubstr("vocab_size is 0"));
  EXPECT_THAT(error_of({.attributes = {{"vocab_size", 5}, {"eos_id", 5}}}), HasSubstr("eos_id is 5"));
  EXPECT_THAT(error_of({.attributes = {{"format_version", 3}}}), HasSubstr("format version 3"));
  for (const std::vector<int64_t>& offsets : {std::vector<int64_t>{0}, {1, 4}, {0, 3}, {0, 5}}) {
    EXPECT_THAT(error_of({.offsets = offsets}), HasSubstr("/offsets must rise from 0"));
  }
}

std::vector<uint8_t> scored_of(const Corpus& corpus, int64_t first) {
  std::vector<uint8_t> scored(corpus.info().tokens - first);
  corpus.read_scored(first, scored);
  return scored;
}

TEST_F(TokenFiles, MayHaveScoredAsBoolOrAnyInteger) {
  const hid_t boolean = H5Tenum_create(H5T_NATIVE_INT8);  // as h5py stores it
  for (const int8_t value : {int8_t{0}, int8_t{1}}) H5Tenum_insert(boolean, value == 0 ? "FALSE" : "TRUE", &value);
  for (const hid_t type : {boolean, H5T_STD_U8LE, H5T_STD_I64LE, H5T_STD_I16BE}) {
    for (const int version : {1, 2}) {
      const auto corpus = open({.attributes = {{"vocab_size", 10}, {"format_version", version}},
                                .compressed = version == 1,
                                .chunk = 2,
                                .scored = {0, 1, 0, 1},
                                .scored_type = type});
      EXPECT_TRUE(corpus->info().has_scored);
      EXPECT_THAT(scored_of(*corpus, 1), ElementsAre(1, 0, 1));
    }
  }
  EXPECT_FALSE(open({})->info().has_scored);
  EXPECT_THAT(scored_of(*open({}), 2), ElementsAre(1, 1));
}

TEST_F(TokenFiles, AreRefusedForAWrongScored) {
  EXPECT_THAT(error_of({.scored = {0, 1, 1}}), HasSubstr("/scored has 3 elements, but /tokens has 4"));
  EXPECT_THAT(error_of({.scored = {0, 1, 2, 1}}), HasSubstr("element 2 of /scored is 2"));
  EXPECT_THAT(error_of({.scored = {0, -100, 1, 1}, .scored_type = H5T_STD_I64LE}), HasSubstr("/scored is -100"));
  EXPECT_THAT(error_of({.scored = {0, 1, 1, 1}, .scored_type = H5T_IEEE_F32LE}), HasSubstr("array of integers"));
}

TEST_F(TokenFiles, DifferInDigestByScored) {
  for (const char* attribute : {"eos_id", "digest"}) {  // a stored digest knows nothing of a /scored that was added
    const auto digest_of = [&](const std::vector<int64_t>& scored) {
      return open({.attributes = {{"vocab_size", 10}, {attribute, 7}}, .scored = scored})->info().digest;
    };
    EXPECT_EQ(digest_of({0, 1, 1, 1}), digest_of({0, 1, 1, 1}));
    EXPECT_NE(digest_of({0, 1, 1, 1}), digest_of({0, 0, 1, 1}));
    EXPECT_NE(digest_of({0, 1, 1, 1}), digest_of({}));
  }
}

TEST_F(TokenFiles, AreJoinedOnlyIfAllOrNoneHaveScored) {
  const auto join = [&](const std::vector<int64_t>& first, const std::vector<int64_t>& second) {
    std::vector<std::unique_ptr<Corpus>> parts;
    parts.push_back(open({.scored = first}));
    parts.push_back(open({.scored = second}));
    return concatenate(std::move(parts));
  };
  EXPECT_THAT(scored_of(*join({0, 0, 0, 1}, {0, 1, 1, 0}), 2), ElementsAre(0, 1, 0, 1, 1, 0));
  EXPECT_THAT(input_error_of([&] { join({}, {0, 1, 1, 0}); }), HasSubstr("train4.h5 has /scored"));
}

TEST(Digest, SeesOrderAndDocuments) {
  const auto digest_of = [](const std::vector<std::vector<int32_t>>& documents) {
    token_file::Digest digest;
    for (const std::vector<int32_t>& ids : documents) {
      digest.add_tokens(ids);
      digest.end_document();
    }
    return digest.value();
  };
  EXPECT_NE(digest_of({{0, 1}, {2}}), digest_of({{1, 0}, {2}}));
  EXPECT_NE(digest_of({{0, 1}, {2}}), digest_of({{0}, {1, 2}}));
}

}  // namespace
}  // namespace weft
