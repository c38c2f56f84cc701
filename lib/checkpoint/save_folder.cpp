#include "checkpoint/save_folder.hpp"

#include <random>

#include "checkpoint/reader.hpp"
#include "checkpoint/retention.hpp"
#include "core/activity.hpp"
#include "core/folder.hpp"
#include "core/log.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Op = Communicator::Op;

constexpr const char* kTemporaryPrefix = ".weft-";

Path temporary_in(const Path& folder, uint64_t job_key, const std::string& purpose) {
  return folder / fmt::format("{}{:016x}-{}.tmp", kTemporaryPrefix, job_key, purpose);
}

void copy_and_sync(const Path& from, const Path& to) {
  const File source(from, File::Mode::read);
  const File target(to, File::Mode::create);
  std::vector<std::byte> buffer(size_t{8} << 20);
  for (int64_t done = 0; done < source.size(); done += std::ssize(buffer)) {
    const std::span piece = std::span(buffer).first(std::min(std::ssize(buffer), source.size() - done));
    source.read_at(done, piece);
    target.write_at(done, piece);
    if (done % (int64_t{1} << 30) == 0) target.sync();
  }
  target.sync();
}

}  // namespace

uint64_t shared_random(const World& world) {
  std::random_device entropy;
  return world.all().reduced(uint64_t{entropy()} << 32 | entropy(), Op::sum);
}

SaveFolder::SaveFolder(Path path, const Mesh& mesh) : path_(std::move(path)), job_key_(shared_random(mesh.world())) {
  const World& world = mesh.world();
  const int64_t folder = discover_folder(path_, world, job_key_);
  const bool common = mesh.shard().reduced(folder, Op::min) == mesh.shard().reduced(folder, Op::max);
  const bool candidate = common && mesh.shard().rank() == 0;
  const Communicator rivals = world.all().split(candidate ? static_cast<int>(folder) : world.size(), mesh.group());
  const bool keeps = candidate && rivals.rank() == 0;
  group_writes_ = mesh.shard().any(keeps);
  const int64_t first_rival = rivals.reduced(int64_t{mesh.group()}, Op::min);
  if (common) writing_group_ = static_cast<int>(mesh.shard().reduced(candidate ? first_rival : 0, Op::sum));
  copies_ = world.all().reduced(int64_t{keeps}, Op::sum);
  world.together([&] {
    if (copies_ == 0) {
      throw InputError(
          "--save-dir {} is not the same folder on all the ranks that share one copy of the model. Use a "
          "shared file system, or --shard-size node, with which each node saves to its own folder.",
          path_.string());
    }
    if (!keeps) return;
    lease_.emplace(path_);
    remove_temporaries(kTemporaryPrefix);  // those of killed jobs
  });
}

// The lowest rank that is not yet placed leaves a mark, and the others look for it by name. A listing of the folder
// would not do, since NFS may serve an old one.
int64_t discover_folder(const Path& path, const World& world, uint64_t job_key) {
  int64_t folder = -1;
  for (;;) {
    const int64_t marker = world.all().reduced(int64_t{folder < 0 ? world.rank() : world.size()}, Op::min);
    if (marker == world.size()) return folder;
    const Path mark = temporary_in(path, job_key, fmt::format("mark{}", marker));
    world.together([&] {
      if (world.rank() != marker) return;
      std::error_code failure;
      fs::create_directories(path, failure);
      try {
        if (failure) throw Error("cannot create it: {}.", failure.message());
        File(mark, File::Mode::create).sync();
      } catch (const Error& error) {
        throw InputError("--save-dir {}: {} Choose a folder that you can write to, or give --no-save.", path.string(),
                         error.what());
      }
    });
    std::error_code ignored;
    if (world.rank() == marker || (folder < 0 && fs::exists(mark, ignored))) folder = marker;
    world.all().barrier();
    if (world.rank() == marker) fs::remove(mark, ignored);
  }
}

Path SaveFolder::temporary(const std::string& purpose) const {
  return temporary_in(path_, job_key_, purpose);
}

void SaveFolder::remove_own_temporaries() const {
  remove_temporaries(fmt::format("{}{:016x}", kTemporaryPrefix, job_key_));
}

void SaveFolder::remove_temporaries(const std::string& prefix) const {
  if (!is_keeper()) return;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, ignored)) {
    const Path& file = entry.path();
    if (file.filename().string().starts_with(prefix) && file.extension() == ".tmp") fs::remove(file, ignored);
    activity::tick();
  }
}

void SaveFolder::abandon_later_than(int64_t saved_at) const {
  Path target;
  for (int n = 1; target.empty() || fs::exists(target); ++n) target = path_ / fmt::format("abandoned-{}", n);
  int64_t reached = -1;
  for (const Path& file : checkpoints_in(path_)) {
    const std::optional<CheckpointHeader> header = header_if_whole(file);
    if (!header || header->saved_at <= saved_at) continue;
    fs::create_directory(target);
    rename_durably(file, target / file.filename());
    reached = std::max(reached, header->progress.updates);
  }
  if (reached < 0) return;
  log::alert(
      fmt::format("the run goes back from update {}. Its later checkpoints on {} are now in {}, to use or delete.",
                  reached, host_name(), target.string()));
}

void SaveFolder::publish(const Path& temporary, const std::vector<std::string>& names) const {
  lease_->check_held();
  for (size_t i = 1; i < names.size(); ++i) {
    const Path twin = this->temporary("twin");
    if (::link(temporary.c_str(), twin.c_str()) != 0) copy_and_sync(temporary, twin);
    rename_durably(twin, path_ / names[i]);
  }
  rename_durably(temporary, path_ / names.at(0));
}

}  // namespace weft
