#include "interop/kept_base.hpp"

#include <set>

#include "checkpoint/folder/file_names.hpp"
#include "core/activity.hpp"
#include "core/folder.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"

namespace weft {
namespace {

constexpr const char* kPrefix = "kept_base_";

bool is_kept(const Path& path) {
  return path.filename().string().starts_with(kPrefix);
}

bool may_be_lost(const Path& path) {
  return kind_of(path) == PathKind::file &&
         (is_kept(path) || FileName(path.filename().string()).kind != FileName::Kind::users);
}

// The weights alone do not tell the files of a chain apart, since runs may freeze the same parameters.
Path kept_name(const BaseModel& base) {
  if (is_kept(base.path)) return Path(base.path).filename();
  return fmt::format("{}{:016x}.h5", kPrefix, hash_bytes(base.path, base.weights));
}

void copy_durably(const Path& from, const Path& to) {
  constexpr int64_t kRunBytes = 1 << 22;
  const File source(from, File::Mode::read);
  const File copy(to, File::Mode::create);
  std::vector<std::byte> bytes;
  for (const Range run : split_range({0, source.size()}, kRunBytes)) {
    bytes.resize(run.size());
    source.read_at(run.begin, bytes);
    copy.write_at(run.begin, bytes);
    activity::tick();
  }
  copy.sync();
}

void keep(const Path& source, std::optional<SaveId> read, const Path& kept) {
  const Path temporary = Path(kept) += ".part";
  remove_file(temporary);
  const bool is_linked = try_link(source, temporary);
  if (!is_linked) copy_durably(source, temporary);
  if (read && read_header(temporary).lineage.id != *read) {
    remove_file(temporary);
    throw InputError("{} was replaced while this run was starting from it. Run the same command again.",
                     source.string());
  }
  rename_durably(temporary, kept);
  log::info("the base {} is kept as {}, a {}", source.string(), kept.string(), is_linked ? "hard link" : "copy");
}

}  // namespace

// An abandoned checkpoint lies one folder deeper.
Path find_base(const BaseModel& base, const Path& checkpoint) {
  if (base.path.empty()) return {};
  const Path folder = real_path(checkpoint).parent_path();
  for (const Path& each : {folder, folder.parent_path()}) {
    if (Path kept = each / kept_name(base); stamp_of(kept)) return kept;
  }
  return base.path;
}

void keep_base(BaseModel base, Path source, std::optional<SaveId> read, const Path& save_dir) {
  std::set<Path> chain;
  while (may_be_lost(source)) {
    const Path kept = save_dir / kept_name(base);
    if (!chain.insert(kept).second) {
      throw InputError("{} has taken the place of its own base. Export it, and start from the export.", base.path);
    }
    if (!stamp_of(kept)) keep(source, read, kept);
    const CheckpointHeader header = read_header(kept);
    if (!header.model.tuning.is_partial()) return;
    read.reset();
    base = header.base;
    source = find_base(base, source);
  }
}

}  // namespace weft
