#include "interop/hf_folder.hpp"

#include <algorithm>

#include "core/folder.hpp"
#include "core/log.hpp"
#include "families/family.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {
namespace {

constexpr int64_t kUsualSampleLength = 1024;
constexpr const char* kNewIdsRole = "new_ids";

// Any other surplus of ids means that the tokenizer is another model's.
bool are_added_tokens(const TokenizerSpec& tokenizer, Range ids) {
  const std::vector<HfSettings::Token> added =
      tokenizer.files.contains(kTokenizerJsonRole)
          ? outline_hf_tokenizer(tokenizer.files.at(kTokenizerJsonRole), kTokenizerJsonRole).added
          : hf_settings_of(tokenizer).tokens;
  const auto is_new = [&](const HfSettings::Token& token) { return token.id >= ids.begin; };
  return std::ranges::count_if(added, is_new) >= ids.size();
}

void log_added_tokens(const Path& folder, Range ids) {
  log::info("{}: the added tokens from id {} to {} have no weights, so their rows start from the mean of the others",
            folder.string(), ids.begin, ids.end - 1);
}

// Documents end as `weft prep` ends them with this tokenizer.
void add_tokenizer(ModelDescription& description, const Path& folder) {
  auto [tokenizer, whole] = runnable_tokenizer(description.tokenizers.target, folder);
  if (tokenizer.kind.empty()) return;
  const Vocabulary own = model_vocabulary(tokenizer, whole);
  Vocabulary& vocabulary = description.model.decoder.vocabulary;
  if (own.size > vocabulary.size) {
    if (!are_added_tokens(tokenizer, {vocabulary.size, own.size}))
      throw InputError("it has {} ids, but vocab_size is {}.", own.size, vocabulary.size);
    log_added_tokens(folder, {vocabulary.size, own.size});
    vocabulary.size = own.size;
  }
  vocabulary.eos_id = own.eos_id;
  description.tokenizers.target = std::move(tokenizer);
}

void add_pair_tokenizers(ModelDescription& description, const Path& folder) {
  Tokenizers both{read_pair_tokenizer(folder, PairSide::target), read_pair_tokenizer(folder, PairSide::source)};
  if (both.target.kind.empty()) return;
  const Vocabulary own = model_vocabulary(both.target, make_tokenizer(both.target)->vocabulary());
  Vocabulary& target = description.model.decoder.vocabulary;
  Vocabulary& source = description.model.encoder.value().vocabulary;
  if (own.eos_id != target.eos_id)
    throw InputError("its end token has the id {}, but eos_token_id is {}.", own.eos_id, target.eos_id);
  if (own.size > target.size) {
    if (source != target) throw InputError("it has added tokens, for which Weft needs one vocabulary for both sides.");
    log_added_tokens(folder, {target.size, own.size});
    source.size = target.size = own.size;
  }
  description.tokenizers = std::move(both);
}

}  // namespace

ModelDescription describe_hf_folder(const Path& folder) {
  const std::string config = read_text_file(folder / kHfConfig);
  ModelDescription description{.model = read_hf_config(config, (folder / kHfConfig).string())};
  description.options["tokens-per-sample"] =
      std::to_string(std::min(kUsualSampleLength, description.model.decoder.max_positions));
  description.tokenizers.target = read_model_files(folder);
  try {
    description.model.encoder ? add_pair_tokenizers(description, folder) : add_tokenizer(description, folder);
  } catch (const InputError& error) {
    log::warn("the tokenizer of {} is left out, so the model takes only ids: {}", folder.string(), error.what());
  }
  return description;
}

void take_adapters_tokenizer(ModelDescription& description, const Path& folder) {
  TokenizerSpec& tokenizer = description.tokenizers.target;
  TokenizerSpec own = read_model_files(folder);
  if (description.model.encoder ||
      !(own.files.contains(kTokenizerJsonRole) || own.files.contains(kSentencePieceRole))) {
    for (const char* name : {kHfGenerationConfig, "chat_template.jinja"}) {
      if (own.files.contains(name)) tokenizer.files[name] = own.files.at(name);
    }
    return;
  }
  own.files[kHfConfig] = tokenizer.files.at(kHfConfig);
  if (tokenizer.files.contains(kHfGenerationConfig)) own.files.insert(*tokenizer.files.find(kHfGenerationConfig));
  tokenizer = std::move(own);
  try {
    add_tokenizer(description, folder);
  } catch (const InputError& error) {
    log::warn("the tokenizer of {} is left out, so the model takes only ids: {}", folder.string(), error.what());
  }
}

Path hf_weights_in(const Path& folder) {
  for (const char* name : {kWeightsFile, kWeightsIndex}) {
    if (is_present(folder / name)) return folder / name;
  }
  const bool pickled = is_present(folder / "pytorch_model.bin") || is_present(folder / "pytorch_model.bin.index.json");
  throw InputError("{} has neither {} nor model.safetensors.index.json. {}", folder.string(), kWeightsFile,
                   pickled ? "Weft reads no pickles: load the model in transformers, and save it again."
                           : "Download the weights too.");
}

void mark_new_tokens(ModelDescription& description, const std::vector<std::string>& tokens) {
  auto& [target, source] = description.tokenizers;
  if (target.kind.empty()) throw InputError("--new-tokens needs a model whose tokenizer Weft can run. Leave it out.");
  std::vector<int32_t> ids;
  for (const std::string& token : tokens) {
    const std::optional<int32_t> id = find_token(target, token);
    if (!id || *id >= description.model.decoder.vocabulary.size)
      throw InputError("--new-tokens: the model has no token '{}'. Add it to the folder's tokenizer first.", token);
    if (description.model.encoder && find_token(source, token) != id)
      throw InputError("--new-tokens: '{}' is not the same token on both sides. Leave it out.", token);
    ids.push_back(*id);
  }
  record_ids(target, kNewIdsRole, ids);
}

std::vector<int32_t> new_token_ids(const ModelDescription& description) {
  return recorded_ids(description.tokenizers.target, kNewIdsRole);
}

std::vector<int32_t> prompt_start(const ModelSpec& model, const TokenizerSpec& tokenizer) {
  std::vector<int32_t> ids = start_ids(tokenizer, model.decoder.vocabulary);
  if (ids.empty() && family_of(model).eos_starts_prompts) ids.push_back(model.decoder.vocabulary.eos_id);
  return ids;
}

}  // namespace weft
