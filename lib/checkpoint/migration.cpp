#include "checkpoint/migration.hpp"

#include <numeric>

#include "core/hash.hpp"
#include "families/family.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft::migration {

Measure with_stand_ins(Measure measure, const CheckpointHeader& header) {
  measure["--valid-subset"] = header.option("valid-subset");
  measure["the training data"] = std::to_string(header.data_digest);
  return measure;
}

void complete(CheckpointHeader& header) {
  header.lineage.id.launch = hash_bytes(header.run_id);
  header.work_without_lineage = header.progress.updates;
  header.measure = with_stand_ins(measure_of(header.options), header);
  if (header.measure[kMetricFlag] == "bleu") header.measure[kTranslationScoring] = "on decoded references";
}

void begin_course(Progress& progress) {
  progress.course = {.turns = 1, .since = progress.work()};
}

void restore_dropout(CheckpointHeader& header) {
  const ModelSpec* arch = find_arch(header.model.arch);
  SpecFlags rates;
  for_each_field(arch != nullptr ? *arch : header.model, [&](const Field& field, const Value& value) {
    if (!field.for_training) return;
    const std::string given = header.option(field.flag());
    rates[field.flag()] = given.empty() ? value : Value(std::strtod(given.c_str(), nullptr));
  });
  apply_flags(header.model, rates);
}

bool applies_to(const CheckpointHeader& header) {
  return header.lineage.id.launch == hash_bytes(header.run_id);
}

void take_score_from_name(CheckpointHeader& header, const FileName& name) {
  if (!applies_to(header)) return;
  const std::optional<double> best = header.progress.best_saved_score;
  if (name.kind == FileName::Kind::best) header.score = best;
  if (name.kind != FileName::Kind::scored) return;
  const bool is_best = best && fmt::format("{:.3f}", *best) == fmt::format("{:.3f}", name.score);
  header.score = is_best ? *best : name.score;  // a name has only three decimals
}

void identify_paths(CheckpointHeader& header, const std::function<StartModel(const Path&)>& start_model_at,
                    const std::function<Restored(const Path&)>& save_at) {
  if (!applies_to(header)) return;
  if (const Path start = header.option("finetune-from-model"); !start.empty())
    header.start_model = start_model_at(start);
  const size_t begin = std::string_view(kRestoreRequest).size();
  for (const std::string& request : header.requests) {
    if (request.starts_with(kRestoreRequest))
      header.restored = save_at(request.substr(begin, request.rfind(kRestoreSettings) - begin));
  }
}

bool read_folder_otherwise(const CheckpointHeader& header, const Tokenizers& tokenizers, const Path& folder) {
  const auto name_of = [](const Path& path) { return (path / "").lexically_normal().parent_path().filename(); };
  return !header.options.contains(kStartTokenOption) && is_pretrained(tokenizers.target) &&
         name_of(header.option("finetune-from-model")) == name_of(folder);
}

// The head came after the decoder's part of the root, and before the encoder's.
Arrangement arrangement_of(const ParameterTable& table, const Slicing& slicing, const Layout& layout) {
  const std::vector<Unit>& units = table.units();
  const int heads = table.resident_units() - 1;
  const int64_t head_size = heads > 0 ? units[kHeadUnit].size : 0;
  std::vector<Parameter> parameters = table.parameters();
  const auto encoder = std::ranges::find_if(parameters, [](const Parameter& parameter) {
    return parameter.unit == kRootUnit && parameter.name.starts_with("encoder.");
  });
  const int64_t cut = encoder != parameters.end() ? encoder->elements.begin : units[kRootUnit].size;
  for (Parameter& parameter : parameters) {
    Range& elements = parameter.elements;
    int64_t shift = parameter.unit == kRootUnit && elements.begin >= cut ? head_size : 0;
    if (parameter.role == Role::head) shift = cut;
    elements = {elements.begin + shift, elements.end + shift};
    parameter.unit = std::max(0, parameter.unit - heads);
  }

  constexpr int64_t kLargest = 1 << 20;
  int64_t multiple = 1;
  for (const int size : layout.group_sizes()) multiple = std::min(std::lcm(multiple, int64_t{size}), kLargest);
  std::vector<FlatArray::Part> parts{{kRootUnit, {0, cut}, 0},
                                     {kHeadUnit, {0, head_size}, cut},
                                     {kRootUnit, {cut, units[kRootUnit].size}, cut + head_size}};
  int64_t size = round_up(units[kRootUnit].size + head_size, multiple * kUnitAlignment);
  for (int unit = table.resident_units(); unit < slicing.units(); ++unit) {
    parts.push_back({unit, {0, units[unit].size}, size});
    size += round_up(units[unit].size, multiple * kUnitAlignment);
  }
  return {std::move(parameters), {slicing, std::move(parts), size}};
}

}  // namespace weft::migration
