#include "checkpoint/hf_folder.hpp"

#include <algorithm>

#include "checkpoint/hf_config.hpp"
#include "core/log.hpp"
#include "data/gpt2_tokenizer.hpp"

namespace weft {
namespace {

using std::filesystem::exists;

constexpr int64_t kUsualSampleLength = 1024;

TokenizerSpec tokenizer_in(const Path& folder, const ModelConfig& model) {
  if (model.family != Family::gpt2 || !exists(folder / "vocab.json")) return {};
  return {"gpt2", {{kEncoderRole, read_file(folder / "vocab.json")}, {kMergesRole, read_file(folder / "merges.txt")}}};
}

// Documents end as `weft prep` ends them with this tokenizer.
void add_tokenizer(ModelDescription& description, const Path& folder) {
  TokenizerSpec tokenizer = tokenizer_in(folder, description.model);
  if (tokenizer.kind.empty()) return;
  const Vocabulary own = make_tokenizer(tokenizer)->vocabulary();
  Vocabulary& vocabulary = description.model.vocabulary;
  if (own.size > vocabulary.size) throw InputError("it has {} ids, but vocab_size is {}.", own.size, vocabulary.size);
  vocabulary.eos_id = own.eos_id;
  description.tokenizers.target = std::move(tokenizer);
}

}  // namespace

ModelDescription describe_hf_folder(const Path& folder) {
  const std::string config = read_file(folder / kHfConfig);
  ModelDescription description{.model = read_hf_config(config, (folder / kHfConfig).string())};
  description.options["tokens-per-sample"] =
      std::to_string(std::min(kUsualSampleLength, description.model.max_positions));
  try {
    add_tokenizer(description, folder);
  } catch (const InputError& error) {
    log::warn("the tokenizer of {} is left out, so the model takes only ids: {}", folder.string(), error.what());
  }
  TokenizerSpec& tokenizer = description.tokenizers.target;
  if (tokenizer.kind.empty()) return description;
  tokenizer.files[kHfConfig] = config;
  for (const char* name : kHfCompanions) {
    if (exists(folder / name)) tokenizer.files[name] = read_file(folder / name);
  }
  return description;
}

Path hf_weights_in(const Path& folder) {
  for (const char* name : {kWeightsFile, "model.safetensors.index.json"}) {
    if (exists(folder / name)) return folder / name;
  }
  const bool pickled = exists(folder / "pytorch_model.bin") || exists(folder / "pytorch_model.bin.index.json");
  throw InputError("{} has neither {} nor model.safetensors.index.json. {}", folder.string(), kWeightsFile,
                   pickled ? "Weft reads no pickles: load the model in transformers, and save it again."
                           : "Download the weights too.");
}

}  // namespace weft
