// Damage to a token file is noticed, and an edit that is made as the manual says is not taken for damage.

#include <hdf5.h>

#include <algorithm>
#include <random>

#include "corpus/block_checksums.hpp"
#include "corpus/token_file_reader.hpp"
#include "hdf5/archive.hpp"
#include "prep/block_writer.hpp"
#include "support/file_faults.hpp"
#include "support/prep_fixture.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using test::input_error_of;
using test::offsets_of;
using test::tokens_of;
using test::WithFaults;
using test::world;
using testing::AllOf;
using testing::HasSubstr;
using token_file::kBlockBytes;

// Each rank damages a copy of its own, with its own seed.
class Checksums : public test::Prep {
 protected:
  std::string text(const std::string& name, int lines, uint64_t words) {
    std::mt19937_64 random(words);
    std::string all;
    for (int line = 0; line < lines; ++line) {
      for (uint64_t left = 1 + random() % 19; left > 0; --left) all += fmt::format("w{} ", random() % words);
      all += '\n';
    }
    return file(name, all);
  }

  void prepare_copy(const PrepOptions& options) {
    fs::copy_file(run(options) / "train.h5", path_, fs::copy_options::overwrite_existing);
  }

  // Ids of two bytes in several blocks, and offsets in three.
  void prepare_copy() { prepare_copy({.trainpref = text("text", 1100, 1000)}); }

  Range bytes_of(const std::string& name) const {
    const hdf5::Dataset found = hdf5::Archive::open(path_).describe(name);
    return {*found.offset, *found.offset + found.elements * hdf5::size_of(found.type)};
  }

  void flip(int64_t place, std::byte mask = std::byte{1}) const {
    const File file(path_, File::Mode::update);
    std::byte value{};
    file.read_at(place, {&value, 1});
    value ^= mask;
    file.write_at(place, {&value, 1});
  }

  // All that a stream holds.
  auto contents(const std::string& group = "") const {
    const auto corpus = token_file::open(path_, group);
    const CorpusInfo& info = corpus->info();
    return std::tuple(tokens_of(*corpus), offsets_of(*corpus), info.vocabulary, *info.tokenizer, info.digest);
  }

  std::string error(const std::string& group = "") const {
    return input_error_of([&] { contents(group); });
  }

  void edit(const std::function<void(hid_t)>& change) const {
    const Handle<hid_t, H5Fclose> file(H5Fopen(path_.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
    change(file.get());
  }

  void delete_digest() const {
    edit([](hid_t file) { ASSERT_GE(H5Adelete(file, "digest"), 0); });
  }

  // As h5py or h5repack would: compressed, and of another type.
  void replace_tokens(const std::vector<int32_t>& ids) const {
    edit([&](hid_t file) {
      const hsize_t size = ids.size();
      const hsize_t chunk = 100;
      const Handle<hid_t, H5Sclose> space(H5Screate_simple(1, &size, nullptr));
      const Handle<hid_t, H5Pclose> creation(H5Pcreate(H5P_DATASET_CREATE));
      H5Pset_chunk(creation.get(), 1, &chunk);
      H5Pset_deflate(creation.get(), 1);
      H5Ldelete(file, "/tokens", H5P_DEFAULT);
      const Handle<hid_t, H5Dclose> dataset(
          H5Dcreate2(file, "/tokens", H5T_STD_I64BE, space.get(), H5P_DEFAULT, creation.get(), H5P_DEFAULT));
      ASSERT_GE(H5Dwrite(dataset.get(), H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, ids.data()), 0);
    });
  }

  // The first byte of each array, the last, and some between.
  void expect_flips_noticed(const std::string& group) {
    ASSERT_EQ(error(group), "");
    for (const std::string array : {"/tokens", "/offsets"}) {
      for (const std::string& name : {group + array, token_file::checksums_of(group, array)}) {
        const Range bytes = bytes_of(name);
        std::vector places{bytes.begin, bytes.end - 1};
        while (places.size() < 40) places.push_back(bytes.begin + below(bytes.size()));
        for (const int64_t place : places) {
          const auto mask = static_cast<std::byte>(1 + below(255));
          flip(place, mask);
          EXPECT_THAT(error(group), HasSubstr(fmt::format("of {}{} do not match their checksum", group, array)))
              << name << ", byte " << place - bytes.begin;
          flip(place, mask);
        }
      }
    }
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  const Path path_ = own_ / "copy.h5";
  std::mt19937_64 random_{static_cast<uint64_t>(world().rank())};
};

TEST_F(Checksums, NoticeAnyFlippedByteInTheArraysOfEveryKindOfFile) {
  for (const int words : {50, 1000}) {  // ids of one byte and of two
    prepare_copy({.trainpref = text("text", 1100, words)});
    expect_flips_noticed("");
  }

  text("pair.xx", 600, 50);
  text("pair.yy", 600, 1000);
  prepare_copy({.trainpref = folder_ / "pair", .source_lang = "xx", .target_lang = "yy"});
  expect_flips_noticed("/source");
  expect_flips_noticed("/target");

  world().on_root([&] { test::write_data_bin(folder_ / "bin/train", test::Sentences(700, {4, 5, 4, 2})); });
  file("bin/dict.txt", "a 1\nb 1\n");
  prepare_copy({.from = folder_ / "bin"});
  expect_flips_noticed("");

  prepare_copy({.from = file("flat.bin", std::string(10'000, 'a')), .vocab_size = 70'000});  // ids of four bytes
  expect_flips_noticed("");
}

// The attributes, the tokenizer and HDF5's own records too. Only a byte that nothing uses may pass.
TEST_F(Checksums, LetNoFlippedByteOfAFileChangeWhatIsRead) {
  prepare_copy({.trainpref = text("text", 3, 5)});
  const auto sound = contents();
  const auto size = static_cast<int64_t>(fs::file_size(path_));
  for (int64_t place = world().rank(); place < size; place += world().size()) {
    const auto mask = static_cast<std::byte>(1 << below(8));
    flip(place, mask);
    input_error_of([&] { EXPECT_TRUE(contents() == sound) << "byte " << place; });
    flip(place, mask);
  }
  EXPECT_TRUE(contents() == sound);
}

TEST_F(Checksums, GiveEverySliceOfASoundFile) {
  prepare_copy({.trainpref = text("text", 5000, 1000)});
  const auto checked = token_file::open(path_);
  const Range place = bytes_of("/tokens");
  std::vector<uint16_t> stored(place.size() / 2);
  File(path_, File::Mode::read).read_at(place.begin, std::as_writable_bytes(std::span(stored)));
  for (int round = 0; round < 300; ++round) {
    const int64_t first = below(std::ssize(stored) + 1);
    std::vector<int32_t> ids(std::min(below(round % 2 == 0 ? 30 : 30'000), std::ssize(stored) - first));
    checked->read_tokens(first, ids);
    ASSERT_TRUE(std::ranges::equal(ids, std::span(stored).subspan(first, ids.size()))) << first << " " << ids.size();
  }
}

TEST_F(Checksums, NameThePlaceAndTheCureAndSpareOtherBlocks) {
  prepare_copy();
  flip(bytes_of("/tokens").begin + kBlockBytes + 100);
  const auto corpus = token_file::open(path_);
  const auto error_at = [&](int64_t token) {
    int32_t id = 0;
    return input_error_of([&] { corpus->read_tokens(token, {&id, 1}); });
  };
  EXPECT_EQ(error_at(2047), "");
  EXPECT_EQ(error_at(4096), "");
  EXPECT_THAT(error_at(4095), AllOf(HasSubstr("copy.h5 is damaged: elements 2048 to 4095 of /tokens"),
                                    HasSubstr("run weft prep again"), HasSubstr("delete the attribute digest")));
}

TEST_F(Checksums, NoticeABlockInAnotherBlocksPlace) {
  prepare_copy();
  const File file(path_, File::Mode::update);
  for (const auto& [name, size] : {std::pair<std::string, int64_t>{"/tokens", kBlockBytes}, {"/checksums/tokens", 8}}) {
    std::vector<std::byte> bytes(size);
    file.read_at(bytes_of(name).begin, bytes);
    file.write_at(bytes_of(name).begin + size, bytes);
  }
  EXPECT_THAT(error(), HasSubstr("elements 2048 to 4095 of /tokens"));
}

TEST_F(Checksums, CountOnlyWhileTheDigestIsThere) {
  prepare_copy();
  std::vector<int32_t> ids = std::get<0>(contents());
  flip(bytes_of("/tokens").begin);
  ids[0] ^= 1;
  flip(bytes_of("/tokenizer/dict.txt").begin);
  EXPECT_THAT(error(), AllOf(HasSubstr("/tokenizer does not match its checksum"), HasSubstr("digest")));
  delete_digest();
  EXPECT_TRUE(std::get<0>(contents()) == ids);
}

TEST_F(Checksums, AllowOtherTokensOnceTheDigestIsDeleted) {
  prepare_copy();
  const std::vector<int32_t> ids(100, 7);
  replace_tokens(ids);
  edit([](hid_t file) { H5Ldelete(file, "/offsets", H5P_DEFAULT); });
  EXPECT_THAT(error(), AllOf(HasSubstr("/tokens has 1 block"), HasSubstr("delete the attribute digest")));
  delete_digest();
  EXPECT_TRUE(std::get<0>(contents()) == ids);
}

TEST_F(Checksums, HoldForTheSameIdsInAnotherTypeAndLayout) {
  prepare_copy();
  const auto sound = contents();
  replace_tokens(std::get<0>(sound));
  EXPECT_TRUE(contents() == sound);
  for (const int32_t bit : {1, 1 << 16}) {
    std::vector<int32_t> ids = std::get<0>(sound);
    ids[3000] ^= bit;
    replace_tokens(ids);
    EXPECT_THAT(error(), HasSubstr("elements 2048 to 4095 of /tokens"));
  }
}

// The host's cache holds a wrong byte until it is dropped.
TEST_F(Checksums, DoNotCondemnAFileForOneWrongRead) {
  prepare_copy();
  const auto sound = contents();
  const auto vocab_size = static_cast<int64_t>(read_file(path_).find("vocab_size"));
  std::vector places{vocab_size};
  for (const char* name : {"/tokens", "/offsets", "/checksums/tokens", "/tokenizer/dict.txt"}) {
    places.push_back(bytes_of(name).begin + 9);
  }
  for (const int64_t place : places) {
    int drops = 0;
    const auto spoil = [&](const Path&, int64_t offset, std::span<std::byte> bytes) {
      if (drops == 0 && place >= offset && place < offset + std::ssize(bytes)) bytes[place - offset] ^= std::byte{1};
    };
    const WithFaults faults({.after_read = spoil, .on_drop_cache = [&](const Path&) { ++drops; }});
    EXPECT_TRUE(contents() == sound) << place;
    EXPECT_EQ(drops, 1) << place;
  }
}

// The expected bytes follow docs/formats.md, and use nothing of the writer's.
TEST_F(Checksums, AreAsDocumentedHoweverThePiecesCome) {
  constexpr uint64_t digest = 77;
  for (int round = 0; round < 50; ++round) {
    std::string array(round == 0 ? 8192 : 1 + below(30'000), '\0');
    std::ranges::generate(array, [&] { return static_cast<char>(random_()); });
    std::string expected = array;
    for (size_t at = 0; at < array.size(); at += 4096) {
      expected += test::bytes_of(hash_bytes(array.substr(at, 4096), digest + at / 4096));
    }

    std::vector<Range> pieces;
    for (int64_t at = 0; at < std::ssize(array); at = pieces.back().end) {
      pieces.push_back({at, std::min(at + below(round % 2 == 0 ? 10'000 : 500), std::ssize(array))});
    }
    std::ranges::shuffle(pieces, random_);
    const File file(path_, File::Mode::create);
    const token_file::ArrayPlace place{.elements = 0, .checksums = std::ssize(array), .bytes = std::ssize(array)};
    std::array<token_file::BlockWriter, 2> writers{{{file, place, digest}, {file, place, digest}}};
    for (const Range piece : pieces) {
      writers[below(2)].write(piece.begin, std::as_bytes(std::span(array)).subspan(piece.begin, piece.size()));
    }
    for (const auto& fragment : writers[1].take_fragments()) writers[0].add(fragment);
    EXPECT_TRUE(writers[0].take_fragments().empty());
    ASSERT_TRUE(read_file(path_) == expected) << "round " << round;
  }
}

}  // namespace
}  // namespace weft
