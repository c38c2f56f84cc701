#include "checkpoint/retention.hpp"

#include <charconv>
#include <functional>

#include "core/text.hpp"

namespace weft {
namespace {

template <class T>
std::optional<T> number(std::string_view text) {
  T value{};
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  return status == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// A file's merit within its family of names, or nothing if it is not of that family.
using Merit = std::function<std::optional<double>(const std::vector<std::string>& parts)>;

void add_surplus(std::vector<Path>& surplus, const std::vector<Path>& files, int64_t keep, const std::string& prefix,
                 const Merit& merit) {
  if (keep <= 0) return;
  std::vector<std::pair<double, Path>> family;
  for (const Path& file : files) {
    const std::string stem = file.stem().string();
    if (!stem.starts_with(prefix)) continue;
    if (const auto value = merit(split(stem.substr(prefix.size()), '_'))) family.emplace_back(*value, file);
  }
  std::ranges::sort(family, std::greater());
  for (int64_t i = keep; i < std::ssize(family); ++i) surplus.push_back(family[i].second);
}

std::string best_prefix(const RetentionOptions& options) {
  return fmt::format("checkpoint.best_{}_", options.best_checkpoint_metric);
}

}  // namespace

std::string update_name(const Progress& progress) {
  return fmt::format("checkpoint_{}_{}.h5", progress.epoch, progress.updates);
}

std::vector<std::string> kept_names(const RetentionOptions& options, const Progress& progress,
                                    std::optional<double> score) {
  std::vector<std::string> names;
  if (progress.end_of_epoch() && !options.no_epoch_checkpoints && progress.epoch % options.save_interval == 0) {
    names.push_back(fmt::format("checkpoint{}.h5", progress.epoch));
  } else if (options.save_interval_updates > 0 && progress.updates % options.save_interval_updates == 0) {
    names.push_back(update_name(progress));
  }
  if (score && score == progress.best_saved_score) names.emplace_back("checkpoint_best.h5");
  if (score && options.keep_best_checkpoints > 0) {
    names.push_back(fmt::format("{}{:.3f}_{}.h5", best_prefix(options), *score, progress.updates));
  }
  return names;
}

std::vector<Path> checkpoints_in(const Path& folder) {
  std::vector<Path> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const Path& file = entry.path();
    if (file.filename().string().starts_with("checkpoint") && file.extension() == ".h5") files.push_back(file);
  }
  std::ranges::sort(files);
  return files;
}

std::vector<Path> surplus_checkpoints(const RetentionOptions& options, const Progress& progress, const Path& folder) {
  using Parts = std::vector<std::string>;
  const std::vector<Path> files = checkpoints_in(folder);
  const int64_t finished_epochs = progress.epoch - (progress.end_of_epoch() ? 0 : 1);
  std::vector<Path> surplus;
  add_surplus(surplus, files, options.keep_last_epochs, "checkpoint", [&](const Parts& parts) -> std::optional<double> {
    const auto epoch = number<int64_t>(parts[0]);
    if (parts.size() != 1 || !epoch || *epoch > finished_epochs) return std::nullopt;
    return *epoch;
  });
  add_surplus(surplus, files, options.keep_interval_updates, "checkpoint_",
              [&](const Parts& parts) -> std::optional<double> {
                const auto update = number<int64_t>(parts.back());
                const auto epoch = number<int64_t>(parts[0]);
                if (parts.size() != 2 || !epoch || !update || *epoch > progress.epoch || *update > progress.updates)
                  return std::nullopt;
                const int64_t pattern = options.keep_interval_updates_pattern;
                if (pattern > 0 && *update % pattern == 0) return std::nullopt;
                return static_cast<double>(*update) + (epoch == progress.epoch ? 0.5 : 0);  // the newest wins a tie
              });
  add_surplus(surplus, files, options.keep_best_checkpoints, best_prefix(options),
              [&](const Parts& parts) -> std::optional<double> {
                const auto score = number<double>(parts[0]);
                if (parts.size() != 2 || !score) return std::nullopt;
                return options.maximize_best_checkpoint_metric ? *score : -*score;
              });
  return surplus;
}

}  // namespace weft
