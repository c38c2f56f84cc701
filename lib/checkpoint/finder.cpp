#include "checkpoint/finder.hpp"

#include "checkpoint/retention.hpp"
#include "core/activity.hpp"
#include "core/folder.hpp"
#include "core/log.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Op = Communicator::Op;

// The lowest rank that passes true, or the job's size.
int first_rank_with(bool flag, const World& world) {
  return static_cast<int>(world.all().reduced(int64_t{flag ? world.rank() : world.size()}, Op::min));
}

}  // namespace

void CheckpointFinder::reject_here(const Path& path, const std::string& why) {
  rejected_.insert(path);
  reasons_.push_back(why);
}

// Rejects a file only for its contents. One that cannot be opened, or is from a later release, stops the job.
std::optional<CheckpointHeader> CheckpointFinder::examine(const Path& file) {
  if (rejected_.contains(file)) return std::nullopt;
  const File can_be_opened(file, File::Mode::read);
  try {
    return CheckpointReader(file).header();
  } catch (const NewerFormatError&) {
    throw;
  } catch (const InputError& error) {
    reject_here(file, error.what());
    return std::nullopt;
  }
}

// A whole last checkpoint counts as the newest, since a user may have put it there. Only a later save of its run that
// left it alone outranks it.
std::optional<FoundCheckpoint> CheckpointFinder::newest_here() {
  std::vector<Path> files = checkpoints_in(folder_);
  const Path last_file = folder_ / kLastCheckpoint;
  const std::optional<CheckpointHeader> last = std::erase(files, last_file) > 0 ? examine(last_file) : std::nullopt;
  std::optional<FoundCheckpoint> newest;
  if (last) newest = {mesh_.group(), last_file, *last};
  for (const Path& file : files) {
    activity::tick();
    const std::optional<CheckpointHeader> header =
        last && !rejected_.contains(file) ? header_if_whole(file) : examine(file);
    if (!header || (last && !(header->without_last && header->run_id == last->run_id))) continue;
    if (newest && header->run_id != newest->header.run_id) {
      throw InputError("{} and {} belong to different runs. Move one run's checkpoints away.", newest->path.string(),
                       file.string());
    }
    if (!newest || header->saved_at > newest->header.saved_at) newest = {mesh_.group(), file, *header};
  }
  return newest;
}

FoundCheckpoint CheckpointFinder::share(const std::optional<FoundCheckpoint>& mine, int root) const {
  const Communicator& all = mesh_.world().all();
  const bool is_root = all.rank() == root;
  return {static_cast<int>(all.reduced(int64_t{is_root ? mine->group : 0}, Op::sum)),
          all.broadcast(is_root ? mine->path.string() : "", root),
          header_from_json(all.broadcast(is_root ? to_json(mine->header) : "", root))};
}

std::optional<FoundCheckpoint> CheckpointFinder::newest() {
  const World& world = mesh_.world();
  std::optional<FoundCheckpoint> mine;
  world.together([&] {
    if (searches_) mine = newest_here();
  });
  const int64_t latest = world.all().reduced(mine ? mine->header.saved_at : -1, Op::max);
  const int root = first_rank_with(mine && mine->header.saved_at == latest, world);
  if (root == world.size()) return std::nullopt;
  FoundCheckpoint found = share(mine, root);
  world.together([&] {
    if (!mine || mine->header.run_id == found.header.run_id) return;
    throw InputError("{} belongs to another run than {} on {}. Remove the one that you do not want.",
                     mine->path.string(), found.path.string(), world.host_of(root));
  });
  return found;
}

void CheckpointFinder::refuse_damage() const {
  mesh_.world().together([&] {
    if (reasons_.empty()) return;
    throw InputError("{} No whole checkpoint is left in {}. Restore one, or empty the folder to start again.",
                     reasons_.front(), folder_.string());
  });
}

FoundCheckpoint CheckpointFinder::at(const Path& path) const {
  const World& world = mesh_.world();
  std::error_code ignored;
  const bool group_sees = !mesh_.shard().any(!fs::exists(path, ignored));
  const int root = first_rank_with(group_sees && mesh_.shard().rank() == 0, world);
  std::optional<FoundCheckpoint> mine;
  // Where no group sees it, some rank fails to open it.
  world.together([&] {
    if (root == world.rank() || root == world.size()) mine = {mesh_.group(), path, CheckpointReader(path).header()};
  });
  return share(mine, root % world.size());
}

void CheckpointFinder::load(const FoundCheckpoint& found, std::span<const Tensor> arrays,
                            const ShardedModel& model) const {
  std::optional<CheckpointReader> reader;
  mesh_.world().together([&] {
    if (mesh_.group() == found.group) reader.emplace(found.path);
  });
  read_arrays(reader ? &*reader : nullptr, arrays, model, mesh_);
  for (const Tensor& array : arrays) model.host.broadcast(array, mesh_, found.group);
}

void CheckpointFinder::reject(const FoundCheckpoint& found, const std::string& why) {
  if (mesh_.group() == found.group && searches_) reject_here(found.path, why);
}

void CheckpointFinder::report_rejected(bool set_aside) const {
  mesh_.world().together([&] {
    for (const std::string& reason : reasons_) log::alert(reason);
    if (!set_aside) return;
    for (const Path& path : rejected_) {
      Path aside = path.string() + ".damaged";
      for (int n = 2; fs::exists(aside); ++n) aside = fmt::format("{}.damaged{}", path.string(), n);
      rename_durably(path, aside);
      log::alert(fmt::format("{} on {} is set aside as {}", path.string(), host_name(), aside.filename().string()));
    }
  });
}

}  // namespace weft
