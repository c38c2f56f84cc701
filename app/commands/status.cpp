#include <fmt/chrono.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "app/account_output.hpp"
#include "app/command.hpp"
#include "checkpoint/folder/catalog.hpp"
#include "checkpoint/folder/lease.hpp"
#include "checkpoint/reader.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "health/abort.hpp"
#include "health/launch_check.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(bool is_known, const T& value) {
  return is_known ? Json(value) : Json();
}

// What one save folder holds, and who is at work there.
class Status {
 public:
  Status(const Path& folder, bool verifies)
      : verifies_(verifies), holder_(Lease::live_holder(folder)), account_(read_account(folder)) {
    folders_.push_back({folder.string(), host_name(), 0, Catalog(folder).files()});
    if (verifies) verify();
    std::ranges::stable_sort(
        files(), {}, [](const SavedFile& file) { return file.save ? file.save->lineage.id.saved_at : INT64_MAX; });
    try {
      if (const std::optional<SaveLocation> newest = newest_save(folders_)) newest_ = newest->file;
    } catch (const InputError& error) {
      obstacle_ = error.what();
    }
    for (const std::string& name : names_in(folder)) {
      if (name.starts_with("abandoned-") || name.find(".h5.damaged") != std::string::npos) aside_.push_back(name);
    }
  }

  bool is_sound() const {
    return obstacle_.empty() &&
           std::ranges::all_of(files(), [](const SavedFile& file) { return file.save.has_value(); });
  }

  std::string text() const {
    std::string text = job_line() + "\n";
    const auto row = [&](const auto&... cells) {
      text += fmt::format("{:>9}{:>7}{:>9}  {:<21}{:<9}{:<14}{}\n", cells...);
    };
    if (!files().empty()) row("update", "epoch", "score", "saved", "parent", "descent", "file");
    for (const SavedFile& file : files()) {
      if (!file.save) continue;
      const SaveRecord& save = *file.save;
      row(save.updates, save.epoch, save.score ? fmt::format("{:.3f}", *save.score) : "-",
          fmt::format("{:%F %T}", fmt::localtime(static_cast<std::time_t>(save.lineage.id.saved_at / 1'000'000))),
          parent_of(save), descent_of(save), file.name);
    }
    for (const SavedFile& file : files()) text += file.save ? "" : file.fault + "\n";
    if (!obstacle_.empty()) text += obstacle_ + "\n";
    if (!aside_.empty()) text += fmt::format("Set aside: {}.\n", join(aside_, ", "));
    if (verifies_ && is_sound() && !files().empty()) text += "All were read through, and are whole.\n";
    return text + account_text(account_);
  }

  std::string json() const {
    const Pace pace = holder_ ? holder_->pace : Pace{};
    Json object{{"running", holder_.has_value()},
                {"host", holder_ ? Json(holder_->host) : Json()},
                {"pid", holder_ ? Json(holder_->pid) : Json()},
                {"num_updates", or_null(updates() >= 0, updates())},
                {"tokens_per_second", or_null(pace.tokens_per_second > 0, pace.tokens_per_second)},
                {"seconds_left", or_null(pace.seconds_left >= 0, pace.seconds_left)},
                {"resumes_from", newest_ != nullptr ? Json(newest_->name) : Json()},
                {"obstacle", or_null(!obstacle_.empty(), obstacle_)},
                {"checkpoints", Json::array()},
                {"set_aside", aside_},
                {"account", account_json(account_)}};
    for (const SavedFile& file : files()) object["checkpoints"].push_back(json_of(file));
    return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  }

 private:
  std::vector<SavedFile>& files() { return folders_.front().files; }
  const std::vector<SavedFile>& files() const { return folders_.front().files; }

  // A live job may remove a file meanwhile. Names that are links to one file are read once.
  void verify() {
    std::set<std::pair<uint64_t, SaveId>> whole;
    std::erase_if(files(), [&](SavedFile& file) {
      const Path path = Path(folders_.front().path) / file.name;
      const std::optional<FileStamp> stamp = stamp_of(path);
      if (!stamp || !file.save || whole.contains({stamp->inode, file.save->lineage.id})) return !stamp;
      try {
        read_twice(path, [&] { verify_checkpoint(path); });
        whole.emplace(stamp->inode, file.save->lineage.id);
      } catch (const PathError&) {
        if (has_entry(path)) throw;
        return true;
      } catch (const InputError& error) {
        file = {file.name, std::nullopt, error.what()};
      } catch (const IoError&) {
        if (stamp_of(path) == stamp) throw;
        return true;
      }
      return false;
    });
  }

  int64_t updates() const {
    if (holder_ && holder_->pace.updates >= 0) return holder_->pace.updates;
    return newest_ != nullptr ? newest_->save->updates : -1;
  }

  std::string job_line() const {
    const std::string& folder = folders_.front().path;
    if (!holder_) {
      if (newest_ == nullptr)
        return fmt::format("No job is running in {}, and there is nothing to resume from.", folder);
      return fmt::format("No job is running in {}. It would resume from {} (update {}).", folder, newest_->name,
                         updates());
    }
    const Pace& pace = holder_->pace;
    std::string line = fmt::format("A job is running in {}, process {} on {}: ", folder, holder_->pid, holder_->host);
    if (pace.updates < 0) return line + "it is starting.";
    line += fmt::format("update {}, {} tokens/s", pace.updates, format_count(std::llround(pace.tokens_per_second)));
    return line +
           (pace.seconds_left >= 0 ? fmt::format(", {} left.", format_duration(pace.seconds_left)) : ", no end set.");
  }

  std::string descent_of(const SaveRecord& save) const {
    if (newest_ == nullptr) return "-";
    const SaveRecord& newest = *newest_->save;
    if (save.run_id != newest.run_id) return "other run";
    if (save.lineage.id == newest.lineage.id) return "newest";
    return newest.descends_from(save) ? "ancestor" : "other branch";
  }

  // The update of its latest ancestor that is here.
  std::string parent_of(const SaveRecord& save) const {
    for (const SavedFile& file : std::views::reverse(files())) {
      if (file.save && file.save->lineage.id != save.lineage.id && save.descends_from(*file.save))
        return std::to_string(file.save->updates);
    }
    return "-";
  }

  Json json_of(const SavedFile& file) const {
    if (!file.save) {
      return {{"file", file.name}, {"state", file.is_newer_format ? "newer format" : "damaged"}, {"fault", file.fault}};
    }
    const SaveRecord& save = *file.save;
    return {{"file", file.name},
            {"state", verifies_ ? "whole" : "unverified"},
            {"num_updates", save.updates},
            {"epoch", save.epoch},
            {"score", save.score ? Json(*save.score) : Json()},
            {"saved_at", static_cast<double>(save.lineage.id.saved_at) / 1e6},
            {"run_id", save.run_id},
            {"id", save.lineage.id.text()},
            {"parent_id", or_null(!save.lineage.parent.empty(), save.lineage.parent.text())},
            {"descent", descent_of(save)}};
  }

  bool verifies_;
  std::optional<Lease::Holder> holder_;
  Account account_;
  std::vector<FolderView> folders_;  // the one
  const SavedFile* newest_ = nullptr;
  std::string obstacle_;  // to resuming
  std::vector<std::string> aside_;
};

class StatusCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("SAVE_DIR is a run's --save-dir. Nothing in it is changed", Flags::Scope::host);
    flags.add_words(folders_);
    flags.add("verify", verify_, "Read every checkpoint through, and check its checksums.");
    flags.add("json", json_, "Print one JSON object.");
  }

  void check(Flags& /*flags*/) override {
    log::use_standard_error();
    if (folders_.size() != 1) throw InputError("one SAVE_DIR is needed: the --save-dir of a run.");
  }

  std::optional<int> run_alone() override {
    if (!is_first_process()) return 0;
    const Path folder = folders_.front();
    if (!stamp_of(folder / ".")) throw InputError("{} is not a folder. Give the --save-dir of a run.", folder.string());
    const Status status(folder, verify_);
    fmt::print("{}", json_ ? status.json() : status.text());
    return status.is_sound() ? 0 : kExitFailure;
  }

 private:
  std::vector<std::string> folders_;
  bool verify_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_status_command() {
  return std::make_unique<StatusCommand>();
}

}  // namespace weft
