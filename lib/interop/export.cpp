#include "interop/export.hpp"

#include <cmath>
#include <deque>
#include <numeric>

#include "core/log.hpp"
#include "core/text.hpp"
#include "interop/exported_weights.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "interop/peft_weights.hpp"
#include "interop/staged_folder.hpp"
#include "interop/tensor_files.hpp"
#include "tokenize/language_tokens.hpp"

namespace weft {
namespace {

constexpr int64_t kRunSize = 1 << 21;
constexpr double kUsualShardGb = 5;

// Several files of one model, read as their mean.
class MeanModel {
 public:
  MeanModel(const std::vector<Path>& paths, const Path& base_model) {
    for (const Path& path : paths) check_same_model(sources_.emplace_back(path, base_model).file());
  }

  const ModelFile& first_file() const { return sources_.front().file(); }
  const ModelDescription& description() const { return *first_file().description(); }

  void read(const Parameter& parameter, int64_t first, std::span<float> values) {
    sums_.assign(values.size(), -0.0);  // which keeps the sign of a zero
    for (ExportedWeights& source : sources_) {
      source.read(parameter, first, values);
      for (size_t i = 0; i < values.size(); ++i) sums_[i] += values[i];
    }
    const auto count = static_cast<double>(sources_.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(sums_[i] / count);
  }

  void check_base() const { sources_.front().check_base(); }

  // Once every element has been read once.
  void verify(bool with_base) const {
    for (const ExportedWeights& source : sources_) source.verify(with_base);
  }

 private:
  void check_same_model(const ModelFile& file) const {
    const ModelDescription& first = description();
    const ModelDescription& other = *file.description();
    std::vector<std::string> changes = model_changes(without_tuning(first.model), without_tuning(other.model));
    const auto same = [](const TokenizerSpec& a, const TokenizerSpec& b) {
      return a.kind.empty() || b.kind.empty() || same_ids(a, b);
    };
    if (!same(first.tokenizers.target, other.tokenizers.target) ||
        !same(first.tokenizers.source, other.tokenizers.source)) {
      changes.emplace_back("the tokenizers differ");
    }
    if (changes.empty()) return;
    throw InputError("{} and {} hold different models: {}. Average only checkpoints of one model.",
                     first_file().path().string(), file.path().string(), join(changes, "; "));
  }

  std::deque<ExportedWeights> sources_;
  std::vector<double> sums_;
};

// The files of an export's weights. Tensors fill them in the order in which they are added.
class WeightFiles {
 public:
  // `only_file` is the name of a part that has no others.
  WeightFiles(DType dtype, double most_bytes, const char* only_file)
      : dtype_(dtype), most_bytes_(most_bytes), only_file_(only_file) {}

  void add(const std::string& tensor, const std::vector<int64_t>& shape) {
    if (part_of_.contains(tensor)) return;
    const int64_t bytes = std::accumulate(shape.begin(), shape.end(), size_of(dtype_), std::multiplies());
    if (parts_.empty() || static_cast<double>(total_ - before_last_ + bytes) > most_bytes_) {
      parts_.emplace_back();
      before_last_ = total_;
    }
    parts_.back()[tensor] = shape;
    part_of_[tensor] = parts_.size() - 1;
    total_ += bytes;
  }

  void create(const StagedFolder& folder, const Safetensors::Metadata& metadata) {
    for (size_t part = 0; part < parts_.size(); ++part)
      writers_.emplace_back(folder / name(part), dtype_, parts_[part], metadata);
    if (parts_.size() == 1) return;
    nlohmann::json index{{"metadata", {{"total_size", total_}}}};
    for (const auto& [tensor, part] : part_of_) index["weight_map"][tensor] = name(part);
    folder.write(kWeightsIndex, index.dump(2) + "\n");
  }

  void write(const TensorPlace& place, int64_t row_size, int64_t row, std::span<const float> values) const {
    writers_[part_of_.at(place.tensor)].write(place, row_size, row, values);
  }

  void sync() const {
    for (const SafetensorsWriter& writer : writers_) writer.sync();
  }

  // The file that a reader looks for.
  const char* entry() const { return parts_.size() == 1 ? only_file_ : kWeightsIndex; }

  std::string summary() const {
    return fmt::format("{} ({}, {}{})", entry(), name_of(dtype_), format_bytes(total_),
                       parts_.size() == 1 ? "" : fmt::format(" in {} shards", parts_.size()));
  }

 private:
  std::string name(size_t part) const {
    return parts_.size() == 1 ? only_file_ : fmt::format("model-{:05}-of-{:05}.safetensors", part + 1, parts_.size());
  }

  DType dtype_;
  double most_bytes_;
  const char* only_file_;
  int64_t total_ = 0;
  int64_t before_last_ = 0;  // the bytes of all parts but the last
  std::vector<SafetensorsWriter::Shapes> parts_;
  std::map<std::string, size_t> part_of_;
  std::deque<SafetensorsWriter> writers_;
};

void write_weights(WeightFiles& writer, const StagedFolder& folder, const ExportPlan& plan, const ModelSpec& spec,
                   MeanModel& model) {
  const std::vector<Parameter> parameters = parameters_of(spec);
  for (const auto& [name, constant] : plan.constants) writer.add(name, constant.shape);
  for (const Parameter& parameter : parameters) {
    for (const TensorPlace& place : plan.places(parameter)) writer.add(place.tensor, place.shape);
  }
  writer.create(folder, plan.metadata);
  for (const auto& [name, constant] : plan.constants) writer.write({name}, 1, 0, constant.values);
  std::vector<float> values;
  for (const Parameter& parameter : parameters) {
    const int64_t cols = parameter.row_size();
    for (const Range rows : split_range({0, parameter.shape[0]}, ceil_div(kRunSize, cols))) {
      values.resize(rows.size() * cols);
      model.read(parameter, rows.begin * cols, values);
      for (const TensorPlace& place : plan.places(parameter)) writer.write(place, cols, rows.begin, values);
    }
  }
  model.verify(!spec.tuning.has_adapter());
  writer.sync();
}

}  // namespace

void export_model(const ExportOptions& options) {
  const bool peft = options.format == ExportFormat::peft;
  if (peft && options.models.size() > 1)
    throw InputError("--format peft takes one model, since the mean of adapters is no adapter. Use --format hf.");
  MeanModel model(options.models, options.base_model);
  ModelDescription description = model.description();
  if (!peft) description.model.tuning = {};
  if (peft && !options.base_model.empty()) model.check_base();
  description.tokenizers = attach_tokenizers(description.tokenizers, description.model, options.tokenizer);
  if (options.no_tokenizer) {
    description.tokenizers.source = {};
    description.tokenizers.target.kind.clear();
    std::erase_if(description.tokenizers.target.files, [](const auto& file) {
      const std::string& role = file.first;
      return role != kHfConfig && role != kHfGenerationConfig && role != kStartIdsRole && role != kEndIdsRole;
    });
  }
  const bool suits_hf = family_of(description.model).hf && !has_opening_tokens(description.tokenizers.target);
  const bool hf = options.format ? options.format == ExportFormat::hf : suits_hf;
  if (!hf && options.max_shard_gb)
    throw InputError("--max-shard-gb needs --format hf, since {}'s is one file.", peft ? "PEFT" : "fairseq");
  const ModelFile& file = model.first_file();
  const ExportPlan plan = [&] {
    if (peft) return plan_peft_export(description, file.has_base() ? file.base() : BaseModel{});
    return hf ? plan_hf_export(in_hf_family(description), options.dtype) : plan_fairseq_export(description);
  }();
  const StagedFolder folder(options.out);
  for (const auto& [name, bytes] : plan.files) folder.write(name, bytes);
  WeightFiles weights(options.dtype, hf ? options.max_shard_gb.value_or(kUsualShardGb) * 1e9 : HUGE_VAL,
                      peft ? kAdapterWeights : kWeightsFile);
  write_weights(weights, folder, plan, description.model, model);
  folder.commit(weights.entry());

  std::vector<std::string> names{weights.summary()};
  for (const auto& [name, contents] : plan.files) names.push_back(name);
  if (options.models.size() > 1) log::info("averaged {} checkpoints", options.models.size());
  log::info("wrote {}: {}", options.out.string(), join(names, ", "));
}

}  // namespace weft
