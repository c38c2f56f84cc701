#include "checkpoint/folder/retention.hpp"

#include <deque>
#include <functional>

namespace weft {
namespace {

using Kind = FileName::Kind;

// One name of the newest save or of an ancestor.
struct Entry {
  enum class Fate { stays, removed, replaced, set_aside };

  std::string name;
  FileName says;
  const SaveRecord* save;
  Fate fate = Fate::stays;

  SaveId id() const { return save->lineage.id; }
};
using Fate = Entry::Fate;

// A file that is not what its name says was put there by a user.
bool is_as_named(const FileName& name, const SaveRecord& save) {
  if (name.kind == Kind::epoch) return name.epoch == save.epoch;
  return name.kind == Kind::last || name.kind == Kind::best || name.updates == save.updates;
}

class Retention {
 public:
  Retention(const RetentionOptions& options, const RetentionFacts& facts)
      : options_(options), facts_(facts), newest_(facts.newest) {}

  FolderChanges decide() {
    sort_out_files();
    if (!latest([&](const Entry& entry) { return entry.id() == newest_.lineage.id; })) return {};
    keep_latest(Kind::epoch, options_.keep_last_epochs);
    keep_latest(Kind::update, options_.keep_interval_updates);
    name_the_best();
    keep_the_best_few();
    keep_what_is_needed();
    for (const Entry& entry : entries_) {
      if (entry.fate == Fate::set_aside) changes_.set_aside.push_back(entry.name);
      if (entry.fate == Fate::removed) changes_.remove.push_back(entry.name);
    }
    return changes_;
  }

 private:
  using Filter = std::function<bool(const Entry&)>;

  bool is_new(const std::string& name) const { return std::ranges::count(facts_.new_names, name) > 0; }
  bool is_taken(const std::string& name) const {
    return is_new(name) || std::ranges::count(facts_.files, name, &SavedFile::name) > 0;
  }
  bool has_score(const SaveRecord& save) const { return save.score && save.is_scored_like(newest_); }

  void sort_out_files() {
    for (const SavedFile& file : facts_.files) {
      FileName says(file.name);
      if (!file.save || file.is_link || !newest_.descends_from(*file.save)) {
        if (is_new(file.name) || (file.save && !file.is_link && says.kind != Kind::users))
          changes_.set_aside.push_back(file.name);
        continue;
      }
      if (!is_as_named(says, *file.save)) says.kind = Kind::users;
      Entry& entry = entries_.emplace_back(Entry{file.name, says, &*file.save});
      if (says.kind == Kind::spare || says.kind == Kind::rescued) entry.fate = Fate::removed;
      if (says.kind == Kind::rescued) give_number(entry);
      if (says.kind == Kind::scored && !entry.save->is_scored_like(newest_)) entry.fate = Fate::set_aside;
      if (is_new(file.name)) entry.fate = is_superseded(entry) ? Fate::replaced : Fate::set_aside;
    }
    for (const std::string& name : facts_.new_names) {
      const FileName says(name);
      entries_.push_back({name, says, &newest_, says.kind == Kind::spare ? Fate::removed : Fate::stays});
    }
  }

  void give_number(const Entry& rescued) {
    const std::string& name = rescued.save->numbered_name;
    if (!FileName(name).is_numbered() || is_taken(name) || std::ranges::count(entries_, name, &Entry::name) > 0) return;
    changes_.link.push_back({rescued.name, name});
    entries_.push_back({name, FileName(name), rescued.save});
  }

  // Whether the newest save makes this file needless under this name. After a reset or a change of data it does not.
  bool is_superseded(const Entry& entry) const {
    const SaveRecord& old = *entry.save;
    if (entry.says.kind == Kind::best) return has_score(old) && !newest_.is_better(*old.score, newest_.score);
    if (entry.says.kind != Kind::last) return entry.says.kind != Kind::users && old.work == newest_.work;
    return old.work - old.updates == newest_.work - newest_.updates && old.updates <= newest_.updates &&
           old.data_digest == newest_.data_digest;
  }

  std::vector<Entry*> staying(const Filter& filter) {
    std::vector<Entry*> found;
    for (Entry& entry : entries_) {
      if (entry.fate == Fate::stays && filter(entry)) found.push_back(&entry);
    }
    return found;
  }

  // Among those that are not set aside.
  const SaveRecord* latest(const Filter& filter) const {
    const SaveRecord* found = nullptr;
    for (const Entry& entry : entries_) {
      if (entry.fate == Fate::set_aside || !filter(entry)) continue;
      if (found == nullptr || entry.id().saved_at > found->lineage.id.saved_at) found = entry.save;
    }
    return found;
  }

  // Files that are numbered beyond the newest, which a reset has left, are neither counted nor removed.
  void keep_latest(Kind kind, int64_t count) {
    if (count <= 0) return;
    const int64_t pattern = kind == Kind::update ? options_.keep_interval_updates_pattern : 0;
    std::vector<Entry*> family = staying([&](const Entry& entry) {
      return entry.says.kind == kind && entry.save->epoch <= newest_.epoch && entry.save->updates <= newest_.updates &&
             (pattern <= 0 || entry.save->updates % pattern != 0);
    });
    std::ranges::sort(family, std::greater(), [](const Entry* entry) { return entry->id().saved_at; });
    for (int64_t i = count; i < std::ssize(family); ++i) family[i]->fate = Fate::removed;
  }

  // One entry for each save with a score, the best first. The later save wins a tie.
  std::vector<const Entry*> by_score() const {
    std::vector<const Entry*> ranked;
    for (const Entry& entry : entries_) {
      if (has_score(*entry.save) && entry.fate != Fate::set_aside) ranked.push_back(&entry);
    }
    const double sign = newest_.maximizes ? -1 : 1;
    std::ranges::sort(ranked, {}, [&](const Entry* entry) {
      return std::tuple(sign * *entry->save->score, -entry->id().saved_at, entry->fate, entry->says.kind);
    });
    std::set<SaveId> seen;
    std::erase_if(ranked, [&](const Entry* entry) { return !seen.insert(entry->id()).second; });
    return ranked;
  }

  void link(const Entry& entry, const std::string& name) {
    const std::string from = entry.fate == Fate::replaced ? keep(*entry.save) : entry.name;
    if (!from.empty()) changes_.link.push_back({from, name});
  }

  void keep_the_best_few() {
    if (options_.keep_best_checkpoints <= 0) return;
    std::vector<const Entry*> best = by_score();
    best.resize(std::min<size_t>(best.size(), options_.keep_best_checkpoints));
    std::set<SaveId> named;
    for (Entry* entry : staying([](const Entry& each) { return each.says.kind == Kind::scored && each.save->score; })) {
      named.insert(entry->id());
      if (std::ranges::count(best, entry->id(), &Entry::id) == 0) entry->fate = Fate::removed;
    }
    for (const Entry* entry : best) {
      const std::string name = scored_name(newest_.metric, *entry->save->score, entry->save->updates);
      if (!named.contains(entry->id()) && !is_taken(name)) link(*entry, name);
    }
  }

  void name_the_best() {
    const std::vector<const Entry*> ranked = by_score();
    if (ranked.empty() || is_new(kBestCheckpoint)) return;
    const SaveRecord& best = *ranked.front()->save;
    if (const auto file = std::ranges::find(facts_.files, kBestCheckpoint, &SavedFile::name);
        file != facts_.files.end()) {
      const std::optional<SaveRecord>& held = file->save;
      if (held && newest_.descends_from(*held) && has_score(*held) && !newest_.is_better(*best.score, held->score))
        return;
    }
    if (const auto holder = std::ranges::find(entries_, kBestCheckpoint, &Entry::name); holder != entries_.end()) {
      holder->fate = Fate::set_aside;
    } else if (is_taken(kBestCheckpoint) && std::ranges::count(changes_.set_aside, kBestCheckpoint) == 0) {
      changes_.set_aside.emplace_back(kBestCheckpoint);
    }
    link(*ranked.front(), kBestCheckpoint);
  }

  // Sees to it that the save still has a name, and returns one.
  std::string keep(const SaveRecord& save) {
    Entry* best = nullptr;
    for (Entry& entry : entries_) {
      if (entry.id() != save.lineage.id || entry.fate == Fate::set_aside) continue;
      const auto order = [](const Entry& each) { return std::pair(each.fate, each.says.kind); };
      if (best == nullptr || order(entry) < order(*best)) best = &entry;
    }
    if (best->fate == Fate::replaced) {
      const std::string spare = spare_name(save.updates, save.lineage.id.saved_at);
      if (is_taken(spare)) {  // by another file
        best->fate = Fate::set_aside;
        return "";
      }
      changes_.preserve.push_back({best->name, spare});
      best = &entries_.emplace_back(Entry{spare, FileName(spare), &save});
    }
    best->fate = Fate::stays;
    return best->name;
  }

  void keep_what_is_needed() {
    std::set<SaveId> linked_to;
    for (const SavedFile& file : facts_.files) {
      if (file.is_link && file.save) linked_to.insert(file.save->lineage.id);
    }
    std::vector<const Entry*> displaced;
    for (Entry& entry : entries_) {
      const bool is_pending = facts_.pending.contains(entry.name);
      if (entry.fate == Fate::removed && (is_pending || linked_to.contains(entry.id()))) entry.fate = Fate::stays;
      if (entry.fate == Fate::replaced && is_pending) displaced.push_back(&entry);
    }
    for (const Entry* entry : displaced) {
      const std::string kept = keep(*entry->save);
      if (!kept.empty()) changes_.still_pending.push_back({entry->name, kept});
    }
    keep(newest_);

    const SaveRecord* before = latest([&](const Entry& entry) { return entry.save->work < newest_.work; });
    if (before != nullptr && (before->by_clock || newest_.by_clock)) keep(*before);

    keep_latest_until(facts_.soundness.until, false);
    for (const int64_t shown : facts_.soundness.spikes) {
      const int64_t until = shown - 2;  // the update before had done the harm
      changes_.from_before_spike = keep_latest_until(until, false);
      keep_latest_until(until, true);  // the very last sound save may already hold the cause
    }
    for (const int64_t work : newest_.fallbacks) keep_fallback(work);
  }

  // The earliest save after it stays too, and takes its place in time. Otherwise, where saves come more often than
  // audits go round, each would be gone before it was vouched for.
  void keep_fallback(int64_t work) {
    spare_what_is_set_aside(work);
    keep_latest_until(work, false);
    const SaveRecord* next = &newest_;
    for (const Entry& entry : entries_) {
      if (entry.fate != Fate::set_aside && entry.save->work > work && entry.id().saved_at < next->lineage.id.saved_at)
        next = entry.save;
    }
    keep(*next);
  }

  // The last checkpoint from before a reset or a change of data is where the present course began.
  void spare_what_is_set_aside(int64_t work) {
    const auto last = std::ranges::find(entries_, kLastCheckpoint, &Entry::name);
    if (last == entries_.end() || last->fate != Fate::set_aside || last->save->work != work) return;
    const SaveRecord& save = *last->save;
    const std::string spare = spare_name(save.updates, save.lineage.id.saved_at);
    if (is_taken(spare) || latest([&](const Entry& entry) { return entry.id() == save.lineage.id; })) return;
    changes_.preserve.push_back({kLastCheckpoint, spare});
    entries_.push_back({spare, FileName(spare), &save});
  }

  std::string keep_latest_until(int64_t work, bool only_by_update) {
    const SaveRecord* save = latest([&](const Entry& entry) {
      return entry.save->work <= work && (!only_by_update || entry.says.kind == Kind::update);
    });
    return save != nullptr ? keep(*save) : "";
  }

  const RetentionOptions& options_;
  const RetentionFacts& facts_;
  const SaveRecord& newest_;
  std::deque<Entry> entries_;
  FolderChanges changes_;
};

}  // namespace

std::vector<std::string> kept_names(const RetentionOptions& options, const Progress& progress,
                                    std::optional<double> score) {
  std::vector<std::string> names;
  if (progress.end_of_epoch() && !options.no_epoch_checkpoints && progress.epoch % options.save_interval == 0) {
    names.push_back(epoch_name(progress.epoch));
  } else if (options.save_interval_updates > 0 && progress.updates % options.save_interval_updates == 0) {
    names.push_back(update_name(progress.epoch, progress.updates));
  }
  if (score && score == progress.best_saved_score) names.emplace_back(kBestCheckpoint);
  if (score && options.keep_best_checkpoints > 0) {
    names.push_back(scored_name(options.best_checkpoint_metric, *score, progress.updates));
  }
  return names;
}

Soundness Soundness::of(const Progress& progress, bool launch_ends) {
  Soundness soundness{progress.work() - (launch_ends ? 0 : 1)};
  for (const Spikes::Spike& spike : progress.spikes.open) soundness.spikes.push_back(spike.since);
  return soundness;
}

FolderChanges decide_retention(const RetentionOptions& options, const RetentionFacts& facts) {
  return Retention(options, facts).decide();
}

}  // namespace weft
