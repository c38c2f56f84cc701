#include "checkpoint/folder/keeper.hpp"

#include "checkpoint/checked_files.hpp"
#include "comm/world.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

constexpr const char* kTemporaryPrefix = ".weft-";

void copy_and_read_back(const Path& from, const Path& to) {
  const File source(from, File::Mode::read);
  const int64_t size = source.size();
  const File created(to, File::Mode::create);
  CheckedFiles output({to});
  std::vector<std::byte> buffer(CheckedFiles::kMostBytes);
  for (int64_t done = 0; done < size; done += std::ssize(buffer)) {
    const std::span piece = std::span(buffer).first(std::min(std::ssize(buffer), size - done));
    source.read_at(done, piece);
    output.write(done, piece);
  }
  output.sync();
  output.read_back();
}

}  // namespace

std::vector<std::string> all_names(const std::vector<NewFile>& files) {
  std::vector<std::string> names;
  for (const NewFile& file : files) names.insert(names.end(), file.names.begin(), file.names.end());
  return names;
}

Path temporary_name(const Path& folder, uint64_t key, const std::string& purpose) {
  return folder / fmt::format("{}{:016x}-{}.tmp", kTemporaryPrefix, key, purpose);
}

Keeper::Keeper(const Path& folder, RetentionOptions options, const std::string& after_save, uint64_t job_key)
    : folder_(folder),
      options_(std::move(options)),
      job_key_(job_key),
      lease_(folder),
      catalog_(folder),
      after_save_(after_save, folder) {
  for (const std::string& name : names_in(folder_)) {
    if (name.starts_with(kTemporaryPrefix) && name.ends_with(".tmp")) ::unlink((folder_ / name).c_str());
    if (FileName(name).kind == FileName::Kind::rescued) after_save_.will_add(name);  // which no job could note
    activity::tick();
  }
}

// A file that would go is opened first, in case a user has just put another in its place.
Keeper::Plan Keeper::plan(const SaveRecord& newest, const std::vector<std::string>& new_names,
                          const Soundness& soundness) {
  lease_.renew();
  aside_.clear();
  return retry_io([&] {
    Plan plan{{catalog_.files(), newest, new_names, after_save_.pending(), soundness}};
    plan.changes = decide_retention(options_, plan.facts);
    for (const std::string& name : new_names.empty() ? plan.changes.remove : new_names) {
      if (!catalog_.confirm(name)) throw IoError((folder_ / name).string() + " keeps changing", EBUSY);
    }
    return plan;
  });
}

void Keeper::publish(const std::vector<NewFile>& files, const SaveRecord& save, const Soundness& soundness) {
  bool has_name = false;
  try {
    const Plan next = plan(save, all_names(files), soundness);
    give_names(files, next, has_name);
    tidy(next);
  } catch (const Error& error) {
    const Path rescued = folder_ / rescued_name(save.updates, save.lineage.id.saved_at);
    if (has_name || ::rename(files.front().temporary.c_str(), rescued.c_str()) != 0) throw;
    throw Error("{} The update is kept as {}.", error.what(), rescued.string());
  }
}

void Keeper::give_names(const std::vector<NewFile>& files, const Plan& plan, bool& has_name) {
  const auto& [facts, changes] = plan;
  for (const auto& [from, to] : changes.still_pending) after_save_.will_move(from, to);
  after_save_.will_add(facts.new_names.front());
  after_save_.record();

  for (const auto& [from, to] : changes.preserve) {
    if (std::ranges::count(changes.set_aside, from) > 0) {
      link_or_copy(folder_ / from, to);
    } else {
      link_or_move(folder_ / from, folder_ / to);
    }
  }
  set_aside(plan, true);
  for (const NewFile& file : files) {
    rename_durably(file.temporary, folder_ / file.names.front());
    has_name = true;
    for (const std::string& name : std::span(file.names).subspan(1)) link_or_copy(folder_ / file.names.front(), name);
  }
  after_save_.has_added(facts.new_names);
}

void Keeper::tidy(const Plan& plan) {
  set_aside(plan, false);
  after_save_.record();
  for (const auto& [from, to] : plan.changes.link) {
    link_or_copy(folder_ / from, to);
    log::info("{} is now also {}", (folder_ / from).string(), to);
  }
  const std::string& kept = plan.changes.from_before_spike;
  if (std::exchange(from_before_spike_, kept) == kept || kept.empty()) return;
  log::info("{} stays until the loss has recovered, since it is from before the spike", (folder_ / kept).string());
}

void Keeper::prune(const SaveRecord& newest, const Soundness& soundness) {
  try {
    const Plan next = plan(newest, {}, soundness);
    tidy(next);
    for (const std::string& name : next.changes.remove) {
      remove_file(folder_ / name);
      activity::tick();
    }
  } catch (const Error& error) {
    log::alert(fmt::format("old checkpoints on {} stay for now: {}", host_name(), error.what()));
  }
}

void Keeper::set_aside(const Plan& plan, bool those_replaced) {
  std::vector<std::string> moved;
  for (const std::string& name : plan.changes.set_aside) {
    if ((std::ranges::count(plan.facts.new_names, name) > 0) != those_replaced) continue;
    if (aside_.empty()) {
      for (int n = 1; aside_.empty() || has_entry(aside_); ++n) aside_ = folder_ / fmt::format("abandoned-{}", n);
      make_folder(aside_);
    }
    if (those_replaced) {
      link_or_move(folder_ / name, aside_ / name);
    } else {
      rename_durably(folder_ / name, aside_ / name);
      after_save_.has_gone(name);
    }
    const std::optional<SaveRecord>& save = std::ranges::find(plan.facts.files, name, &SavedFile::name)->save;
    const char* note = plan.facts.pending.contains(name) ? ", which --after-save has not copied" : "";
    moved.push_back(save ? fmt::format("{} (update {}{})", name, save->updates, note) : name);
  }
  if (moved.empty()) return;
  log::alert(fmt::format("the run leaves behind {} on {}: moved to {}, to use or delete.", join(moved, ", "),
                         host_name(), aside_.string()));
}

// For a file whose name is about to be given to another. With a link that name is never missing.
void Keeper::link_or_move(const Path& from, const Path& to) const {
  if (!try_link(from, to)) rename_durably(from, to);
}

void Keeper::link_or_copy(const Path& from, const std::string& name) {
  const Path twin = retry_io([&] {
    Path fresh = temporary_name(folder_, job_key_, fmt::format("twin{}", twins_++));
    try {
      if (!try_link(from, fresh)) copy_and_read_back(from, fresh);
    } catch (const Error&) {
      ::unlink(fresh.c_str());
      throw;
    }
    return fresh;
  });
  rename_durably(twin, folder_ / name);
}

}  // namespace weft
