#pragma once

#include <optional>

#include "hdf5/archive.hpp"

namespace weft::token_file {

// Throws the InputError for a part of a token file that has twice failed its check. `group` is that of its stream.
[[noreturn]] void refuse_damaged(const Path& path, const std::string& group, const std::string& problem);

// A 1-D dataset of integers. A contiguous one is read directly, without HDF5 and its lock.
class Column {
 public:
  Column(const hdf5::Archive& archive, std::string name);

  const std::string& name() const { return name_; }
  int64_t size() const { return dataset_.elements; }

  // Where it lies in the file, if it is a plain array of unsigned integers of this many bytes.
  std::optional<int64_t> offset_if_unsigned(int64_t width) const;

  void read(int64_t first, std::span<int64_t> values) const;
  void read(int64_t first, std::span<uint64_t> values) const;

 private:
  const hdf5::Archive& archive_;
  std::string name_;
  hdf5::Dataset dataset_;
};

// An array of a stream, such as its tokens. If it has a digest and checksums, each read checks the blocks that it
// touches. Nothing is kept between reads, so any thread may read.
class CheckedColumn {
 public:
  CheckedColumn(const hdf5::Archive& archive, std::string group, const std::string& array,
                std::optional<uint64_t> digest);

  int64_t size() const { return values_.size(); }
  bool has_checksums() const { return checksums_.has_value(); }
  void read(int64_t first, std::span<int64_t> values) const;

 private:
  // Fills `bytes` with the blocks from `first` on, as they were hashed. Returns the first that fails its check, if any.
  std::optional<int64_t> read_blocks(int64_t first, std::span<std::byte> bytes) const;
  void read_checked_blocks(int64_t first, std::span<std::byte> bytes) const;
  std::string place_of(int64_t block) const;

  const hdf5::Archive& archive_;
  std::string group_;
  Column values_;
  std::optional<Column> checksums_;
  uint64_t digest_;
  int64_t width_ = 0;  // of an element, as it is hashed
};

}  // namespace weft::token_file
