#include "hdf5_edits.hpp"

#include <hdf5.h>
#include <sys/inotify.h>

#include <algorithm>
#include <array>

#include "core/handle.hpp"
#include "fuzz.hpp"

namespace weft::fuzz {
namespace {

using Id = Handle<hid_t, H5Idec_ref>;
using Names = std::vector<std::string>;

constexpr const char* kOutside = "outside.h5";
constexpr int kMostEdits = 8;
constexpr hssize_t kMostWritten = 4096;  // elements. A larger dataset only claims its size.

// One for all inputs, since closing it takes milliseconds.
int watcher() {
  static const int descriptor = ::inotify_init1(IN_NONBLOCK);
  return descriptor;
}

// The library's own count wraps around.
hssize_t elements_of(const Id& space) {
  std::vector<hsize_t> extents(std::max(H5Sget_simple_extent_ndims(space.get()), 0));
  H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  const bool is_huge = std::ranges::any_of(extents, [](hsize_t extent) { return extent > kMostWritten; });
  return is_huge ? kMostWritten + 1 : H5Sget_simple_extent_npoints(space.get());
}

// An edit that the library refuses is left out.
class Editor {
 public:
  Editor(const Path& file, std::string_view script, const Names& objects, const Names& attributes)
      : file_(H5Fopen(file.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)),
        script_(script),
        objects_(objects),
        attributes_(attributes) {
    require(file_.get() >= 0, "the file to edit is valid");
  }

  void run() {
    for (int edit = 0; edit < kMostEdits && !script_.empty(); ++edit) {
      const int kind = byte() % 8;
      const std::string& object = one_of(objects_);
      if (kind < 3) {
        replace_attribute(object.c_str(), one_of(attributes_).c_str());
      } else if (kind == 3) {
        change_element(object.c_str());
      } else {
        H5Ldelete(file_.get(), object.c_str(), H5P_DEFAULT);
        kind == 4 ? add_link(object.c_str()) : add_dataset(object.c_str());
      }
    }
  }

 private:
  int byte() {
    if (script_.empty()) return 0;
    const auto first = static_cast<unsigned char>(script_.front());
    script_.remove_prefix(1);
    return first;
  }

  template <class List>
  typename List::const_reference one_of(const List& list) {
    return list[byte() % list.size()];
  }

  // Small, or next to a power of two.
  int64_t number() {
    const int code = byte();
    return code < 192 ? code - 2 : static_cast<int64_t>((uint64_t{1} << (code - 192)) + byte() % 3 - 1);
  }

  std::string text() {
    std::string letters(byte() % 32, '\0');
    for (char& letter : letters) letter = static_cast<char>(byte());
    return letters;
  }

  hid_t number_type() {
    return one_of(std::array{H5T_STD_I64LE, H5T_STD_U8LE, H5T_STD_U16LE, H5T_STD_U32LE, H5T_STD_U64LE, H5T_STD_I8LE,
                             H5T_STD_I16BE, H5T_STD_I32LE, H5T_STD_U64BE, H5T_IEEE_F32LE, H5T_IEEE_F32BE,
                             H5T_IEEE_F64LE, H5T_STD_B8LE, H5T_C_S1});
  }

  // Mostly of `rank` dimensions.
  Id space(int rank) {
    const int code = byte();
    if (code == 255) return Id(H5Screate(H5S_NULL));
    std::vector<hsize_t> extents(code < 224 ? rank : code % 4);
    for (hsize_t& extent : extents) extent = number() & INT64_MAX;
    return Id(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
  }

  std::vector<int64_t> values(hssize_t count) {
    std::vector<int64_t> all(count);
    std::ranges::generate(all, [&] { return number(); });
    return all;
  }

  void replace_attribute(const char* object, const char* name) {
    const Id owner(H5Oopen(file_.get(), object, H5P_DEFAULT));
    H5Adelete(owner.get(), name);
    const auto create = [&](hid_t type, const Id& shape) {
      return Id(H5Acreate2(owner.get(), name, type, shape.get(), H5P_DEFAULT, H5P_DEFAULT));
    };
    const int kind = byte() % 5;
    if (kind < 2) {
      const Id shape = space(0);
      const hssize_t count = elements_of(shape);
      if (count < 0 || count > kMostWritten) return;
      const Id attribute = create(number_type(), shape);
      H5Awrite(attribute.get(), H5T_NATIVE_INT64, values(count).data());
    } else if (kind < 4) {
      const std::string letters = text();
      const char* start = letters.c_str();
      const Id type(H5Tcopy(H5T_C_S1));
      H5Tset_size(type.get(), kind == 2 ? H5T_VARIABLE : std::max<size_t>(letters.size(), 1));
      H5Awrite(create(type.get(), Id(H5Screate(H5S_SCALAR))).get(), type.get(),
               kind == 2 ? static_cast<const void*>(&start) : start);
    }
  }

  // Only where the dataset is small, and has its place in the file.
  void change_element(const char* object) {
    const Id dataset(H5Dopen2(file_.get(), object, H5P_DEFAULT));
    const hssize_t count = elements_of(Id(H5Dget_space(dataset.get())));
    if (count < 1 || count > kMostWritten || H5Dget_offset(dataset.get()) == HADDR_UNDEF) return;
    std::vector<int64_t> all(count);
    H5Dread(dataset.get(), H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, all.data());
    const size_t place = byte() % all.size();
    all[place] = number();
    H5Dwrite(dataset.get(), H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, all.data());
  }

  void add_link(const char* object) {
    const hid_t file = file_.get();
    const int kind = byte() % 6;
    const char* target = one_of(objects_).c_str();
    if (kind == 0) H5Lcreate_hard(file, target, file, object, H5P_DEFAULT, H5P_DEFAULT);
    if (kind == 1) H5Lcreate_soft(target, file, object, H5P_DEFAULT, H5P_DEFAULT);
    if (kind == 2) H5Lcreate_external(kOutside, target, file, object, H5P_DEFAULT, H5P_DEFAULT);
    if (kind == 3) H5Lcreate_hard(file, target, file, (object + text()).c_str(), H5P_DEFAULT, H5P_DEFAULT);
    if (kind == 4) H5Gclose(H5Gcreate2(file, object, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    // HDF5 1.10 can crash as it writes a file from which a second link to the root was removed.
    if ((kind == 0 || kind == 3) && std::string_view(target) == "/") script_ = {};
  }

  void add_dataset(const char* object) {
    const hid_t type = number_type();
    const Id shape = space(1);
    const Id creation(H5Pcreate(H5P_DATASET_CREATE));
    const int layout = byte() % 8;
    if (layout == 1) H5Pset_layout(creation.get(), H5D_COMPACT);
    if (layout >= 2 && layout <= 4) {
      const std::vector<hsize_t> chunk(std::max(H5Sget_simple_extent_ndims(shape.get()), 1), number());
      H5Pset_chunk(creation.get(), static_cast<int>(chunk.size()), chunk.data());
      for (int round = 2; round < layout; ++round) H5Pset_deflate(creation.get(), 1);
    }
    if (layout == 5) H5Pset_external(creation.get(), kOutside, 0, H5F_UNLIMITED);
    if (layout == 6) H5Pset_virtual(creation.get(), shape.get(), kOutside, object, shape.get());
    const Id dataset(H5Dcreate2(file_.get(), object, type, shape.get(), H5P_DEFAULT, creation.get(), H5P_DEFAULT));
    const hssize_t count = elements_of(shape);
    if (layout > 4 || count < 1 || count > kMostWritten) return;
    H5Dwrite(dataset.get(), H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, values(count).data());
  }

  Id file_;
  std::string_view script_;
  const Names& objects_;
  const Names& attributes_;
};

}  // namespace

void edit_hdf5(const Path& file, std::string_view script, const Names& objects, const Names& attributes) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  Editor(file, script, objects, attributes).run();
}

Outside::Outside(std::string_view contents) {
  write(kOutside, contents);
  require(::inotify_add_watch(watcher(), kOutside, IN_OPEN) >= 0, "the outside file can be watched");
}

void Outside::forbid() {
  const File probe(kOutside, File::Mode::read);
  require(was_opened(), "opening the outside file is noticed");
  forbidden_ = true;
}

Outside::~Outside() {
  require(!was_opened() || !forbidden_, "no name inside a file makes Weft open another");
}

bool Outside::was_opened() const {
  bool opened = false;
  for (inotify_event event{}; ::read(watcher(), &event, sizeof event) > 0;) opened |= (event.mask & IN_OPEN) != 0;
  return opened;
}

}  // namespace weft::fuzz
