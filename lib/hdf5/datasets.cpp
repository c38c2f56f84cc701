#include <array>
#include <set>

#include "core/activity.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "hdf5/state.hpp"

namespace weft::hdf5 {
namespace {

constexpr int kTypeCount = static_cast<int>(Type::other);
constexpr hsize_t kChunksInARead = 1024;  // HDF5 takes kilobytes for each, however small it is

hid_t stored_as(Type type) {
  const std::array<hid_t, kTypeCount> types{H5T_STD_U8LE,   H5T_STD_U16LE, H5T_STD_U32LE, H5T_STD_U64LE,
                                            H5T_STD_I8LE,   H5T_STD_I16LE, H5T_STD_I32LE, H5T_STD_I64LE,
                                            H5T_IEEE_F32LE, H5T_IEEE_F64LE};
  return types.at(static_cast<size_t>(type));
}

// Saturates.
int64_t product(int64_t start, std::span<const hsize_t> factors) {
  for (const hsize_t factor : factors) {
    if (__builtin_mul_overflow(start, factor, &start)) start = INT64_MAX;
  }
  return start;
}

// Each round of deflate can multiply a chunk's size by a thousand, whatever the chunk claims to hold.
bool repeats_a_filter(hid_t creation) {
  std::set<H5Z_filter_t> seen;
  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    if (!seen.insert(H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr)).second) return true;
  }
  return false;
}

}  // namespace

int64_t size_of(Type type) {
  constexpr std::array<int64_t, kTypeCount> sizes{1, 2, 4, 8, 1, 2, 4, 8, 4, 8};
  return sizes.at(static_cast<size_t>(type));
}

Id Archive::State::create_dataset(const std::string& name, Type type, const std::vector<int64_t>& shape) const {
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  const Id space = own(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr), name);
  const Id creation = timeless(H5P_DATASET_CREATE);
  check(H5Pset_layout(creation.get(), H5D_CONTIGUOUS), name);
  check(H5Pset_alloc_time(creation.get(), H5D_ALLOC_TIME_EARLY), name);
  check(H5Pset_fill_time(creation.get(), H5D_FILL_TIME_NEVER), name);
  return own(
      H5Dcreate2(file.get(), name.c_str(), stored_as(type), space.get(), H5P_DEFAULT, creation.get(), H5P_DEFAULT),
      name);
}

Dataset Archive::State::describe(const Id& dataset, const std::string& name) const {
  if (H5Iget_type(dataset.get()) != H5I_DATASET) throw InputError("{}: {} must be a dataset.", path.string(), name);
  const Id creation = own(H5Dget_create_plist(dataset.get()), name);
  const H5D_layout_t layout = check(H5Pget_layout(creation.get()), name);
  if (layout == H5D_VIRTUAL || H5Pget_external_count(creation.get()) != 0) {
    throw InputError("{}: {} is stored in other files. Store the data in this one.", path.string(), name);
  }
  const bool compressed = H5Pget_nfilters(creation.get()) > 0;
  if (compressed && H5Pall_filters_avail(creation.get()) <= 0) {
    throw InputError("{}: {} is compressed by a filter that this HDF5 lacks. Use gzip or none.", path.string(), name);
  }
  if (repeats_a_filter(creation.get())) {
    throw InputError("{}: {} is compressed twice. Use gzip once, or none.", path.string(), name);
  }

  // h5py stores an array of bool as an enumeration of bytes.
  const Id declared = own(H5Dget_type(dataset.get()), name);
  const bool is_enum = H5Tget_class(declared.get()) == H5T_ENUM;
  const Id type = own(is_enum ? H5Tget_super(declared.get()) : H5Tcopy(declared.get()), name);
  const auto element_bytes = static_cast<int64_t>(H5Tget_size(type.get()));
  const Id space = own(H5Dget_space(dataset.get()), name);
  std::vector<hsize_t> extents(check(H5Sget_simple_extent_ndims(space.get()), name));
  check(H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr), name);
  const int64_t bytes = product(element_bytes, extents);

  Dataset found{.is_integer = H5Tget_class(type.get()) == H5T_INTEGER,
                .shape = {extents.begin(), extents.end()},
                .elements = product(1, extents)};
  for (int i = 0; i < kTypeCount; ++i) {
    if (H5Tequal(type.get(), stored_as(static_cast<Type>(i))) > 0) found.type = static_cast<Type>(i);
  }
  const haddr_t address = layout == H5D_CONTIGUOUS && bytes > 0 ? H5Dget_offset(dataset.get()) : HADDR_UNDEF;
  const haddr_t start = address == HADDR_UNDEF ? 0 : address;
  if (std::cmp_greater(start, file_bytes) ||
      bytes / (compressed ? limits::kCompression : 1) > file_bytes - static_cast<int64_t>(start)) {
    throw InputError("{}: {} claims {}, which a file of {} cannot hold. Copy or make it again.", path.string(), name,
                     format_bytes(bytes), format_bytes(file_bytes));
  }
  if (address != HADDR_UNDEF) found.offset = static_cast<int64_t>(address);
  if (layout != H5D_CHUNKED) return found;

  std::vector<hsize_t> chunk(extents.size());
  check(H5Pget_chunk(creation.get(), static_cast<int>(chunk.size()), chunk.data()), name);
  if (compressed && product(element_bytes, chunk) > limits::kCompressedChunkBytes) {
    throw InputError("{}: {} has compressed chunks of more than {}. Write it with smaller ones.", path.string(), name,
                     format_bytes(limits::kCompressedChunkBytes));
  }
  found.chunk_elements = std::max<int64_t>(product(1, chunk), 1);
  if (found.elements / found.chunk_elements > file_bytes) {
    throw InputError("{}: {} claims more chunks than a file of {} can hold. Copy or make it again.", path.string(),
                     name, format_bytes(file_bytes));
  }
  return found;
}

void Archive::State::read_slice(const std::string& name, Range range, hid_t type, void* values) {
  auto entry = streamed.find(name);
  if (entry == streamed.end()) {
    const Dataset found = describe(open(name), name);
    if (found.shape.size() != 1) throw InputError("{}: {} must have one dimension.", path.string(), name);
    const int64_t step = found.chunk_elements > 0 ? product(found.chunk_elements, {&kChunksInARead, 1}) : INT64_MAX;
    entry = streamed.emplace(name, Stream{own(H5Dopen2(file.get(), name.c_str(), access.get()), name), step}).first;
  }
  const hid_t dataset = entry->second.dataset.get();
  const Id stored = own(H5Dget_space(dataset), name);
  const int64_t elements = check(H5Sget_simple_extent_npoints(stored.get()), name);
  if (range.begin < 0 || range.end > elements) {
    throw InputError("{}: {} has {} elements, but {} are needed.", path.string(), name, elements, range.end);
  }
  for (int64_t done = 0; done < range.size();) {
    const hsize_t first = range.begin + done;
    const hsize_t count = std::min(range.size() - done, entry->second.elements_in_a_read);
    const Id wanted = own(H5Screate_simple(1, &count, nullptr), name);
    check(H5Sselect_hyperslab(stored.get(), H5S_SELECT_SET, &first, nullptr, &count, nullptr), name);
    std::byte* const to = static_cast<std::byte*>(values) + done * H5Tget_size(type);
    check(H5Dread(dataset, type, wanted.get(), stored.get(), H5P_DEFAULT, to), name);
    done += static_cast<int64_t>(count);
    activity::tick();
  }
}

int64_t Archive::create_dataset(const std::string& name, Type type, const std::vector<int64_t>& shape) {
  const Lock lock;
  create_group(Path(name).parent_path().string());
  return state_->describe(state_->create_dataset(name, type, shape), name).offset.value_or(0);
}

Dataset Archive::describe(const std::string& name) const {
  return state_->reading([&] { return state_->describe(state_->open(name), name); });
}

void Archive::write_blob(const std::string& name, std::string_view bytes) {
  const Lock lock;
  create_group(Path(name).parent_path().string());
  Id dataset = state_->create_dataset(name, Type::u8, {std::ssize(bytes)});
  if (!bytes.empty()) {
    state_->check(H5Dwrite(dataset.get(), H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()), name);
  }
  state_->check(H5Dclose(dataset.release()), name);  // a small write reaches the file only now
}

std::string Archive::read_blob(const std::string& name) const {
  return state_->reading([&] {
    const Dataset blob = describe(name);
    if (blob.type != Type::u8 || blob.elements > limits::kWholeFileBytes) {
      throw InputError("{}: {} must be a dataset of bytes, and of at most {}.", path().string(), name,
                       format_bytes(limits::kWholeFileBytes));
    }
    std::string bytes(blob.elements, '\0');
    state_->read_slice(name, {0, blob.elements}, H5T_NATIVE_UINT8, bytes.data());
    return bytes;
  });
}

void Archive::read(const std::string& name, int64_t first, std::span<int64_t> values) const {
  state_->reading(
      [&] { state_->read_slice(name, {first, first + std::ssize(values)}, H5T_NATIVE_INT64, values.data()); });
}

void Archive::read(const std::string& name, int64_t first, std::span<uint64_t> values) const {
  state_->reading(
      [&] { state_->read_slice(name, {first, first + std::ssize(values)}, H5T_NATIVE_UINT64, values.data()); });
}

void Archive::read(const std::string& name, int64_t first, std::span<float> values) const {
  state_->reading(
      [&] { state_->read_slice(name, {first, first + std::ssize(values)}, H5T_NATIVE_FLOAT, values.data()); });
}

}  // namespace weft::hdf5
