#include "checkpoint/folder/save_record.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "checkpoint/folder/file_names.hpp"
#include "checkpoint/migration.hpp"

namespace weft {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SaveId, launch, saved_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lineage, id, parent, earlier)

namespace {

using Json = nlohmann::json;

template <class Record>
auto plain_fields(Record& save) {
  return std::tie(save.run_id, save.lineage, save.returns, save.work, save.updates, save.epoch, save.scoring,
                  save.metric, save.by_clock, save.data_digest, save.numbered_name, save.has_lineage,
                  save.work_without_lineage, save.maximizes, save.turns, save.fallbacks);
}

template <class... Fields>
void read_into(const Json& array, std::tuple<Fields&...> fields) {
  fields = array.get<std::tuple<Fields...>>();
}

// A folder's run is that of its last checkpoint, which a user may have brought from another.
std::optional<SaveLocation> telling_file(const FolderView& folder) {
  const auto last = std::ranges::find(folder.files, kLastCheckpoint, &SavedFile::name);
  if (last != folder.files.end() && last->save) return SaveLocation{&folder, &*last};
  std::optional<SaveLocation> first;
  for (const SavedFile& file : folder.files) {
    if (!file.save) continue;
    if (!first) first = {&folder, &file};
    if (file.save->run_id == first->file->save->run_id) continue;
    throw InputError("{} and {} belong to different runs. Move one run's checkpoints away.", first->path(),
                     SaveLocation{&folder, &file}.path());
  }
  return first;
}

std::vector<SaveLocation> saves_of_the_run(const std::vector<FolderView>& folders) {
  std::optional<SaveLocation> first;
  std::vector<SaveLocation> saves;
  for (const FolderView& folder : folders) {
    const std::optional<SaveLocation> telling = telling_file(folder);
    if (!telling) continue;
    if (!first) first = telling;
    const std::string& run_id = first->file->save->run_id;
    if (telling->file->save->run_id != run_id) {
      throw InputError("{} on {} belongs to another run than {} on {}. Move away the one that you do not want.",
                       telling->path(), folder.host, first->path(), first->folder->host);
    }
    for (const SavedFile& file : folder.files) {
      if (file.save && file.save->run_id == run_id) saves.push_back({&folder, &file});
    }
  }
  return saves;
}

}  // namespace

SaveRecord SaveRecord::of(const CheckpointHeader& header) {
  const Progress& progress = header.progress;
  const auto measured = [&](const char* flag) { return header.measure.contains(flag) ? header.measure.at(flag) : ""; };
  return {.run_id = header.run_id,
          .lineage = header.lineage,
          .has_lineage = !migration::applies_to(header),
          .work_without_lineage = header.work_without_lineage,
          .returns = header.returns,
          .work = progress.work(),
          .updates = progress.updates,
          .epoch = progress.epoch,
          .score = header.score,
          .scoring = progress.scoring,
          .metric = measured(kMetricFlag),
          .maximizes = measured("--maximize-best-checkpoint-metric") == "true",
          .by_clock = header.by_clock,
          .data_digest = header.data_digest,
          .numbered_name = header.numbered_name,
          .turns = progress.course.turns,
          .fallbacks = header.fallbacks};
}

// CBOR, since a name need not be UTF-8.
std::string to_message(const FolderView& folder) {
  Json files = Json::array();
  for (const SavedFile& file : folder.files) {
    files.push_back(
        Json::array({file.name, file.fault, file.is_link, file.save ? Json(plain_fields(*file.save)) : Json(),
                     file.save && file.save->score ? Json(*file.save->score) : Json()}));
  }
  std::string text;
  Json::to_cbor(Json::array({folder.path, folder.host, folder.group, std::move(files)}), text);
  return text;
}

FolderView folder_from_message(const std::string& text) {
  const Json json = Json::from_cbor(text);
  FolderView folder;
  read_into(json, std::tie(folder.path, folder.host, folder.group));
  for (const Json& entry : json.at(3)) {
    SavedFile& file = folder.files.emplace_back();
    read_into(entry, std::tie(file.name, file.fault, file.is_link));
    if (!entry.at(3).is_null()) read_into(entry.at(3), plain_fields(file.save.emplace()));
    if (!entry.at(4).is_null()) file.save->score = entry.at(4).get<double>();
  }
  return folder;
}

std::optional<SaveLocation> newest_save(const std::vector<FolderView>& folders) {
  const std::vector<SaveLocation> saves = saves_of_the_run(folders);
  if (saves.empty()) return std::nullopt;
  std::map<uint64_t, int64_t> continued;  // by launch: its latest save that has a descendant here
  for (const SaveLocation& place : saves) {
    const Lineage& lineage = place.file->save->lineage;
    const auto note = [&](SaveId id) { continued[id.launch] = std::max(continued[id.launch], id.saved_at); };
    note({lineage.id.launch, lineage.id.saved_at - 1});
    std::ranges::for_each(lineage.earlier, note);
  }
  return std::ranges::max(saves, {}, [&](const SaveLocation& place) {
    const SaveRecord& save = *place.file->save;
    const SaveId id = save.lineage.id;
    return std::tuple(id.saved_at > continued[id.launch], save.returns, save.work, id.saved_at, id.launch,
                      !place.file->is_link, place.file->name == kLastCheckpoint);
  });
}

}  // namespace weft
