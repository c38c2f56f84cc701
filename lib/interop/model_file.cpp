#include "interop/model_file.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "checkpoint/checksum.hpp"
#include "core/activity.hpp"
#include "core/folder.hpp"
#include "core/io_error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "interop/peft_config.hpp"

namespace weft {
namespace {

constexpr const char* kCure = "Give the --arch and --decoder-* flags, and the data, that it was trained with.";

// What PyTorch saves beside the weights: version numbers, causal masks and rotary frequencies.
bool is_buffer(const std::string& name) {
  const auto endings = {".version",        "._float_tensor",         ".attn.bias",          ".attn.masked_bias",
                        ".attention.bias", ".attention.masked_bias", ".rotary_emb.inv_freq"};
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

bool is_logits_bias(const Parameter& parameter) {
  return parameter.role == Role::head && parameter.is_bias();
}

bool has_row_for_each_id(const Parameter& parameter) {
  return (parameter.role == Role::token_table || parameter.role == Role::head) && !parameter.is_bias();
}

// A tied table may be stored under each of its names.
bool same_table(const TensorFiles& tensors, const std::string& one, const std::string& other) {
  constexpr int64_t kValuesAtOnce = 1 << 18;
  const std::vector<int64_t>& shape = tensors.shape(one);
  if (shape.size() != 2 || tensors.shape(other) != shape) return false;
  tensors.read({one}, 1, 0, {});  // only the size of a type that can be read has been checked
  const auto values_of = [&](const std::string& name, Range run) {
    std::vector<float> values(run.size());
    tensors.read({name, shape}, shape[1], run.begin, values);
    return values;
  };
  for (const Range run : split_range({0, shape[0] * shape[1]}, kValuesAtOnce)) {
    if (values_of(one, run) != values_of(other, run)) return false;
    activity::tick();
  }
  return true;
}

// Before any memory is taken for the model that a header describes.
void check_holds(const File& checkpoint, const ModelSpec& model) {
  int64_t room = checkpoint.size() / size_of(DType::f32);
  for (const Parameter& parameter : parameters_of(model)) {
    room -= parameter.elements.size();
    if (room < 0)
      throw InputError("{} is damaged: it is too small for the model that it describes.", checkpoint.path().string());
  }
}

}  // namespace

void initialise_weights(ShardedModel& model, uint64_t seed) {
  const ModelSpec& spec = model.model.spec();
  model.host.write(model.weights.master(), [&](std::span<float> values, int64_t index, int64_t first) {
    const Parameter& parameter = model.parameters()[index];
    initial_weights(values, parameter, family_of(spec).initializer(spec, parameter), first, seed);
  });
  model.weights.master_changed();
}

ModelFile::ModelFile(const Path& path, const std::optional<ModelDescription>& known, Path base_model)
    : path_(path), base_path_(std::move(base_model)) {
  const PathKind kind = kind_of(path);
  if (kind == PathKind::folder) {
    is_present(path / kAdapterConfig) ? open_adapter(path, known) : open_folder(path, known);
  } else if (path.filename() == kAdapterWeights) {
    open_adapter(path.has_parent_path() ? path.parent_path() : ".", known);
  } else if (path.extension() == ".safetensors") {
    open_safetensors(path, known);
  } else if (path.extension() == ".pt") {
    throw InputError("{} is a PyTorch pickle, which Weft does not read. Convert it with weft-from-fairseq.",
                     path.string());
  } else if (kind == PathKind::nothing && path.extension() != ".h5") {
    throw PathError(
        "cannot read {}: No such file or directory. Name a checkpoint or a model's folder. Weft downloads nothing, so "
        "fetch a model of the Hub with `hf download`.",
        path.string());
  } else {
    open_checkpoint();
  }
  if (!base_path_.empty() && !has_base())
    throw InputError("{} is a whole model, and has no base. Leave out --base-model.", path.string());
  if (tensors_ && description_) {
    check_tensors(description_->model, parameters_of(without_tuning(description_->model)),
                  hf_prefix_ ? "Check that config.json belongs to these weights." : "Export or convert it again.");
  }
}

SaveId ModelFile::open_checkpoint() {
  read_twice(path_, [&] { checkpoint_.emplace(path_); });
  base_.reset();
  description_ = describe(checkpoint_->header(), checkpoint_->tokenizers());
  check_holds(checkpoint_->archive().file(), description_->model);
  return save();
}

void ModelFile::open_folder(const Path& folder, const std::optional<ModelDescription>& known) {
  if (!is_present(folder / kHfConfig)) {
    if (is_present(folder / kWeightsFile)) return open_safetensors(folder / kWeightsFile, known);
    throw InputError("{} is a folder with neither {} nor {}. If it holds checkpoints, name one of them.",
                     folder.string(), kHfConfig, kWeightsFile);
  }
  description_ = known ? *known : describe_hf_folder(folder);
  const std::vector<std::string> names = tensors_.emplace(hf_weights_in(folder)).names();
  const std::string prefix = family_of(description_->model).hf->body;
  const bool prefixed = std::ranges::any_of(names, [&](const std::string& name) { return name.starts_with(prefix); });
  hf_prefix_ = prefixed ? prefix : "";
  stored_ids_ =
      read_hf_config(read_text_file(folder / kHfConfig), (folder / kHfConfig).string()).decoder.vocabulary.size;
  new_ids_ = new_token_ids(*description_);
  if (known) return;
  description_->model.encoder ? read_logits_bias(description_->model, *tensors_) : untie_if_tables_differ();
}

// As in transformers, the weights overrule the config.
void ModelFile::untie_if_tables_differ() {
  ModelSpec& model = description_->model;
  const std::string head = output_table();
  if (!model.head.tied || !tensors_->contains(head)) return;
  const std::string table = place_of({.name = kTokenTable}).tensor;
  if (table == head || same_table(*tensors_, table, head)) return;
  model.head.tied = false;
  log::info("{}: tie_word_embeddings is true, but {} differs from {}, so they are kept apart", path_.string(), head,
            table);
}

void ModelFile::open_safetensors(const Path& file, const std::optional<ModelDescription>& known) {
  description_ = from_metadata(tensors_.emplace(file).metadata(), file);
  if (tensors_->contains(kTokenTable) || file.filename() != kWeightsFile) return;
  const Path folder = file.has_parent_path() ? file.parent_path() : ".";
  if (!is_present(folder / kHfConfig)) return;
  is_present(folder / kAdapterConfig) ? open_adapter(folder, known) : open_folder(folder, known);
}

// transformers takes the usual name also where a family has its own.
std::string ModelFile::output_table() const {
  const std::string& own = family_of(description_->model).hf->output_table;
  return !tensors_->contains(own) && tensors_->contains(kHfOutputTable) ? kHfOutputTable : own;
}

TensorPlace ModelFile::place_of(const Parameter& parameter) const {
  if (!hf_prefix_) return {parameter.name, parameter.shape};
  if (const ModelSpec& model = description_->model; model.encoder) {
    TensorPlace place = hf_pair_place(model, parameter, *hf_prefix_, &*tensors_);
    const int64_t added = model.decoder.vocabulary.size - stored_ids_;
    if (has_row_for_each_id(parameter)) place.shape.front() -= added;
    if (is_logits_bias(parameter)) place.shape.back() -= added;
    return place;
  }
  TensorPlace place = hf_place(*family_of(description_->model).hf, parameter, *hf_prefix_);
  if (!tensors_->contains(place.tensor)) {
    std::optional<TensorPlace> fused = hf_fused_place(description_->model, parameter, *hf_prefix_);
    if (fused && tensors_->contains(fused->tensor)) return std::move(*fused);
  }
  if (has_row_for_each_id(parameter)) place.shape[0] = std::min(place.shape[0], stored_ids_);
  // A tied table may be stored under either name alone.
  const bool may_be_head = parameter.name == kTokenTable && description_->model.head.tied;
  if ((may_be_head || parameter.role == Role::head) && !tensors_->contains(place.tensor) &&
      tensors_->contains(output_table()))
    place.tensor = output_table();
  return place;
}

void ModelFile::check_tensors(const ModelSpec& spec, const std::vector<Parameter>& parameters, const char* cure) const {
  const std::string path = tensors_->path().string();
  std::set<std::string> used;
  std::string token_table;
  for (const Parameter& parameter : parameters) {
    const TensorPlace place = place_of(parameter);
    if (!tensors_->contains(place.tensor)) throw InputError("{} has no {}. {}", path, place.tensor, cure);
    if (tensors_->shape(place.tensor) != place.shape) {
      throw InputError("{}: {} has the shape {}, but the model needs {}. {}", path, place.tensor,
                       tensors_->shape(place.tensor), place.shape, cure);
    }
    tensors_->read({place.tensor}, 1, 0, {});  // only the size of a type that can be read has been checked
    used.insert(place.tensor);
    if (parameter.name == kTokenTable) token_table = place.tensor;
  }
  std::vector<std::string> aliases = hf_prefix_ ? std::vector<std::string>{} : fairseq_aliases(spec);
  if (hf_prefix_ && spec.encoder) {
    aliases = hf_pair_aliases(spec, *hf_prefix_);
    for (const std::string& name : spare_pair_tensors(spec, *tensors_, *hf_prefix_)) used.insert(name);
  } else if (hf_prefix_ && spec.head.tied) {
    used.insert(output_table());  // which was compared when the folder was described
  }
  for (const std::string& name : tensors_->names()) {
    if (used.contains(name) || is_buffer(name)) continue;
    if (std::ranges::count(aliases, name) > 0 && same_table(*tensors_, token_table, name)) continue;
    if (hf_prefix_ && std::ranges::count(aliases, name) > 0) {
      throw InputError("{}: {} differs from {}. Set tie_word_embeddings to false in config.json.", path, name,
                       token_table);
    }
    throw InputError("{} has a {}, but the model has none. {}", path, name, cure);
  }
}

void ModelFile::check_fits(const ModelSpec& spec) const {
  if (!description_) return check_tensors(spec, parameters_of(spec), kCure);
  const std::vector<std::string> changes =
      model_changes(description_->model, spec, spec.is_adopted ? Compare::but_tunable : Compare::all);
  if (changes.empty()) return;
  throw InputError("{} holds another model: {}. Leave out --arch and the model's other flags.", path_.string(),
                   join(changes, "; "));
}

void ModelFile::read(const Parameter& parameter, int64_t first, std::span<float> values) const {
  if (adapter_ && parameter.is_of_adapter()) return adapter_->read(parameter, first, values);
  if (checkpoint_ && is_of_base(parameter)) return read_base(parameter, first, values);
  if (checkpoint_) return checkpoint_->read(checkpoint_format::weights, parameter, first, values);
  const TensorPlace place = place_of(parameter);
  const bool is_bias = is_logits_bias(parameter);
  if (!is_bias && !has_row_for_each_id(parameter)) {
    if (!values.empty()) tensors_->read(place, parameter.row_size(), first, values);
    return;
  }
  // A new token has the mean row, and no bias.
  const int64_t width = is_bias ? 1 : parameter.row_size();
  const Range wanted{first, first + std::ssize(values)};
  const auto renew = [&](Range elements) {
    elements = elements.intersect(wanted);
    for (int64_t i = elements.begin; i < elements.end; ++i)
      values[i - first] = is_bias ? 0 : mean_row(place)[i % width];
  };
  const int64_t stored = (is_bias ? place.shape.back() : place.shape.front()) * width;
  if (const int64_t count = std::min(stored, wanted.end) - first; count > 0)
    tensors_->read(place, parameter.row_size(), first, values.first(count));
  renew({stored, parameter.elements.size()});
  for (const int64_t id : new_ids_) renew({id * width, (id + 1) * width});
}

// Summed in one order, so that every rank has the same bits.
const std::vector<float>& ModelFile::mean_row(const TensorPlace& table) const {
  std::vector<float>& mean = mean_rows_[table.tensor];
  if (!mean.empty()) return mean;
  const int64_t width = table.shape[1];
  std::vector<double> sums(width);
  std::vector<float> values;
  int64_t count = 0;
  for (const Range rows : split_range({0, table.shape[0]}, ceil_div(1 << 18, width))) {
    values.resize(rows.size() * width);
    tensors_->read(table, width, rows.begin * width, values);
    for (int64_t row = 0; row < rows.size(); ++row) {
      if (std::ranges::count(new_ids_, rows.begin + row) > 0) continue;
      for (int64_t i = 0; i < width; ++i) sums[i] += values[row * width + i];
      ++count;
    }
    activity::tick();
  }
  for (const double sum : sums) mean.push_back(static_cast<float>(sum / static_cast<double>(count)));
  return mean;
}

void ModelFile::load(ShardedModel& model, const Mesh& mesh) {
  const World& world = mesh.world();
  const Tensor master = model.weights.master();
  for (;;) {
    hold_one_save(path_, save(), [&] { return open_checkpoint(); }, mesh);
    world.together([&] {
      check_fits(model.model.spec());
      if (checkpoint_) return;
      model.host.write(master, [&](std::span<float> values, int64_t parameter, int64_t first) {
        read(model.parameters()[parameter], first, values);
      });
    });
    try {
      read_arrays(checkpoint(), std::span(&master, 1), model, mesh);
      model.weights.master_changed();
      return load_base(model, mesh);
    } catch (const SharedError&) {
      // Over NFS even an open file is lost when another host replaces it.
      const SaveId before = save();
      world.together([&] {
        if (checkpoint_) open_checkpoint();
      });
      if (!world.all().any(save() != before)) throw;
    }
  }
}

uint64_t ModelFile::weights_hash(const ModelSpec& spec, const World& world) const {
  constexpr int64_t kValuesAtOnce = 1 << 20;
  uint64_t sum = 0;
  world.together([&] {
    check_fits(spec);
    if (checkpoint_ && world.is_root()) sum = checkpoint_->stored_checksum(checkpoint_format::weights);
    if (checkpoint_) return;
    std::vector<float> values;
    int64_t turn = 0;
    for (const Parameter& parameter : parameters_of(spec)) {
      for (int64_t first = 0; first < parameter.elements.size(); first += kValuesAtOnce) {
        if (turn++ % world.size() != world.rank()) continue;
        values.resize(std::min(kValuesAtOnce, parameter.elements.size() - first));
        read(parameter, first, values);
        sum += checksum(values, parameter, first);
      }
    }
  });
  return world.all().reduced(sum, Communicator::Op::sum);
}

}  // namespace weft
