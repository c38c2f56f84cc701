#pragma once

#include "core/resources.hpp"
#include "corpus/corpus.hpp"
#include "hdf5/archive.hpp"

namespace weft {

// Little-endian integers that lie end to end in a file, at any alignment.
struct IntegerArray {
  int64_t offset = 0;  // in bytes
  hdf5::Type type = hdf5::Type::i64;

  void read(const File& file, int64_t first, std::span<int64_t> values) const;
};

// What the readers of all formats share. They supply raw numbers, which are checked here as they are read.
class StoredCorpus : public Corpus {
 public:
  const CorpusInfo& info() const final { return info_; }
  void read_tokens(int64_t first, std::span<int32_t> ids) const final;
  void read_offsets(int64_t first, std::span<int64_t> offsets) const final;

 protected:
  StoredCorpus() { make_room_for_open_file(); }

  virtual void read_raw_tokens(int64_t first, std::span<int64_t> ids) const = 0;
  virtual void read_raw_offsets(int64_t first, std::span<int64_t> offsets) const {  // by default, of one document
    for (int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = (first + i) * info_.tokens;
  }

  // How errors name the offsets, as in "train.h5: /offsets", and the cure for an id past the vocabulary.
  virtual std::string offsets_name() const = 0;
  virtual std::string cure_for_ids() const = 0;

  // Refuses a corpus that is empty, or whose offsets do not span its tokens. Call it once `info_` has the sizes.
  void check_ends() const;

  // From the sizes and evenly spaced slices, the first and last among them.
  uint64_t sampled_digest() const;

  CorpusInfo info_;

 private:
  [[noreturn]] void refuse_offsets(int64_t element) const;
};

// Throws unless [first, first + count) lies within `size` elements.
void check_slice(const CorpusInfo& corpus, int64_t first, int64_t count, int64_t size);

}  // namespace weft
