#include "app/loaded_model.hpp"

#include <cmath>

#include "app/flags/common_flags.hpp"
#include "app/flags/language_flags.hpp"
#include "app/flags/translation_flags.hpp"
#include "checkpoint/checksum.hpp"
#include "comm/nccl_sizes.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "kernels/gpu_sizes.hpp"
#include "plan/memory_plan.hpp"
#include "run/language_pairs.hpp"
#include "telemetry/summary.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {
namespace {

constexpr int64_t kEnoughContext = 4096;

// Buffers are made for the longest sample. Where positions have no weights, a file may allow any length: a pretrained
// model's often allows a hundred thousand tokens.
int64_t usual_context(const StackSpec& stack, const OptionValues& training) {
  const auto trained = training.find("tokens-per-sample");
  const int64_t length = trained == training.end() ? 0 : parse_integer(trained->second, kPositive);
  return std::min(stack.max_positions, std::clamp(length, kEnoughContext, limits::kUnaskedContextTokens));
}

}  // namespace

void ModelFlags::declare(Flags& flags) {
  flags.section("Model", Flags::Scope::host);
  flags.add("path", path, "A checkpoint, a Hugging Face or PEFT folder, or a .safetensors file with fairseq's names.");
  declare_base_model(flags, base_model);
  flags.add("data", data, "DATA: a folder of token files, or a fairseq data-bin.");
  declare_languages(flags, languages);
  declare_language_tokens(flags, language_tokens);
  declare_tokenizer(flags, tokenizer);
  flags.section("Ranks and precision", Flags::Scope::job);
  declare_placement(flags, backend, shard_size);
  declare_precision(flags, backend.dtype);
  flags.section("For a .safetensors file; the two --max-*-positions for any model", Flags::Scope::job);
  declare_task(flags, task);
  declare_arch(flags, arch, false);
  for (const char* name : {"max-target-positions", "max-source-positions"})
    flags.tell_default(
        name, fmt::format("the model's own, cut to {} or the length of training, if that is more", kEnoughContext));
}

void check_with_model(const Job& job, const std::function<void(Flags&)>& check) {
  Flags flags = job.flags;
  job.world.together([&] { check(flags); });
  for (const std::string& note : std::span(flags.notes()).subspan(job.flags.notes().size())) log::warn("{}", note);
}

LoadedModel::LoadedModel(const ModelFlags& flags, const Job& job)
    : flags_(flags), job_(job), mesh_(job.world, flags.shard_size) {
  check_with_model(job, [&](Flags& given) {
    std::error_code unreadable;
    if (flags.path.string().find(':') != std::string::npos && !std::filesystem::exists(flags.path, unreadable)) {
      throw InputError(
          "--path {} is no file, and Weft has no ensembles. Give one model, or average them with `weft export`.",
          flags.path.string());
    }
    file_.emplace(flags.path, std::nullopt, flags.base_model);
    if (const ModelDescription* description = file_->description()) {
      spec_ = description->model;
      translates_ = spec_.encoder.has_value();
      tokenizers_ = description->tokenizers;
      languages_ = {description->source_lang, description->target_lang};
      std::vector<std::string> unused = arch_flag_names();
      const auto make_room = [&](StackSpec& stack, const char* flag) {
        if (stack.embedding.positions == Positions::learned) return;
        stack.max_positions =
            std::get<int64_t>(flags.arch.flags.at(flag).value_or(usual_context(stack, description->options)));
        std::erase(unused, flag);
      };
      make_room(spec_.decoder, "max-target-positions");
      if (spec_.encoder) make_room(*spec_.encoder, "max-source-positions");
      check_spec(spec_);
      given.note_unless(false, unused, "since --path describes its own model");
    } else {
      given.require("arch", "this .safetensors file does not say what model it holds");
      given.require("data", "this .safetensors file holds no vocabulary");
      translates_ = flags.arch.translates();
    }
    check_task(given, flags.task, file_->description() != nullptr ? spec_.arch : flags.arch.arch, translates_);
    const std::optional<LanguageTokens> stored = translates_ ? language_tokens_of(tokenizers_.target) : std::nullopt;
    check_language_tokens(given, flags.task, translates_, stored.has_value());
    language_tokens_ = flags.language_tokens;
    if (stored && !given.given("lang-pairs")) language_tokens_.lang_pairs = stored->lang_pairs;
    given.note_unless(!translates_ || !flags.data.empty() || !language_tokens_.lang_pairs.empty() ||
                          has_language_token(tokenizers_.target),
                      {"source-lang", "target-lang"}, "without DATA");
  });
}

Languages LoadedModel::languages() const {
  if (!language_tokens_.lang_pairs.empty()) return languages_;
  if (split_) return split_->text.languages;
  const Languages& given = flags_.languages;
  return {given.source.empty() ? languages_.source : given.source,
          given.target.empty() ? languages_.target : given.target};
}

// The model's languages say which direction of DATA is meant, unless the flags do.
void LoadedModel::open_split(std::string subset) {
  std::optional<Languages> languages;
  if (translates_) languages = flags_.languages == Languages{} ? languages_ : flags_.languages;
  for (const char* name : {"valid", "train", "test"}) {
    if (subset.empty() && has_split(flags_.data, name, languages)) subset = name;
  }
  if (subset == "test" && !has_split(flags_.data, "test", languages) && has_split(flags_.data, "valid", languages)) {
    throw InputError("{} has no split named test. Give --gen-subset valid, or make one with `weft prep --testpref`.",
                     flags_.data.string());
  }
  split_.emplace(flags_.data, subset.empty() ? "train" : subset, languages);
  if (translates_ && languages_ != Languages{} && languages_ != split_->text.languages) {
    log::warn("the model was trained from {} to {}, but is used from {} to {}. Check -s and -t.", languages_.source,
              languages_.target, split_->text.languages.source, split_->text.languages.target);
  }
}

// Both flags together may name a direction that training never saw.
std::vector<Languages> LoadedModel::chosen_pairs() const {
  const Languages& given = flags_.languages;
  std::vector<Languages> pairs = parse_pairs(language_tokens_.lang_pairs);
  std::erase_if(pairs, [&](const Languages& pair) { return !agree(pair, given); });
  if (pairs.empty() && !given.source.empty() && !given.target.empty()) {
    log::warn("{} is not among the model's pairs, which are {}", name_of(given), language_tokens_.lang_pairs);
    return {given};
  }
  if (pairs.size() == 1 || (allows_several_ && !pairs.empty())) return pairs;
  throw InputError("the model's pairs are {}. Choose one with --source-lang and --target-lang.",
                   language_tokens_.lang_pairs);
}

// With no subset, DATA gives only its dictionaries, so any pair will do.
void LoadedModel::open_pairs(const std::string& subset) {
  const std::vector<Languages> pairs = chosen_pairs();
  languages_ = pairs.front();
  if (!flags_.data.empty()) {
    if (!subset.empty()) further_splits_ = open_split_of_each(flags_.data, subset, pairs);
    for (const Languages& pair : parse_pairs(language_tokens_.lang_pairs)) {
      for (const char* name : {"valid", "train", "test"}) {
        if (further_splits_.empty() && any_has_split(flags_.data, name, {pair}))
          further_splits_ = open_split_of_each(flags_.data, name, {pair});
      }
    }
    if (further_splits_.empty()) further_splits_ = open_split_of_each(flags_.data, "train", pairs);
    split_ = std::move(further_splits_.front());
    further_splits_.erase(further_splits_.begin());
  }
  language_tokens_ = settle_language_tokens(language_tokens_, split_ ? split_->tokenizers().source : tokenizers_.source,
                                            description() != nullptr ? &tokenizers_ : nullptr);
  for (Split* split : splits()) mark_languages(*split, language_tokens_);
  const bool can_choose = language_tokens_.decoder_langtok || language_tokens_.encoder_langtok == "tgt";
  const std::string only = parse_pairs(language_tokens_.lang_pairs).front().target;
  if (!can_choose && languages_.target != only)
    throw InputError("--target-lang {}: the model writes only {}. Choose that.", languages_.target, only);
}

std::vector<Split*> LoadedModel::splits() {
  std::vector<Split*> all;
  if (split_) all.push_back(&*split_);
  for (Split& split : further_splits_) all.push_back(&split);
  return all;
}

void LoadedModel::open(const std::string& subset, int64_t tokens_per_sample) {
  job_.world.together([&] {
    const bool has_pairs = !language_tokens_.lang_pairs.empty();
    if (has_pairs) open_pairs(subset);
    if (!has_pairs && !flags_.data.empty()) open_split(subset);
    if (description() == nullptr) {
      spec_ = configure_model(flags_.arch, split_->info().vocabulary, tokens_per_sample, split_->source_vocabulary());
    }
    if (split_) {
      split_->check_ids(spec_, tokenizers_, flags_.path);
      tokenizers_ = split_->complete(tokenizers_);
    }
    for (const Split& split : further_splits_) split.check_ids(spec_, tokenizers_, flags_.path);
    tokenizers_ = attach_tokenizers(tokenizers_, spec_, flags_.tokenizer);
    if (has_pairs) record_language_tokens(tokenizers_, language_tokens_);
  });
  job_.world.require_same(std::to_string(further_splits_.size()), [&](const std::string&) {
    return fmt::format("{} has other pairs than on {}. Copy the same files to every host.", flags_.data.string(),
                       job_.world.name_of(0));
  });
  for (const Split* split : splits()) split->check_same_on_all_ranks(job_.world);
  BackendOptions backend = flags_.backend;
  backend.timeout_seconds = job_.heartbeat_timeout;
  backend_ = open_backend(mesh_, backend);
}

void LoadedModel::check_fits(const Tokenizer& tokenizer, const Vocabulary& vocabulary) const {
  if (tokenizer.vocabulary().size <= vocabulary.size) return;
  throw InputError("{} has {} ids, but its tokenizer has {}. Correct the vocabulary of the data that it was made from.",
                   flags_.path.string(), vocabulary.size, tokenizer.vocabulary().size);
}

void LoadedModel::check_finite(double loss) const {
  if (std::isfinite(loss)) return;
  throw SharedError(
      fmt::format("the loss is not finite: {} has diverged, or overflows this precision.", flags_.path.string()),
      false);
}

ShardedModel& LoadedModel::load(ModelUse use) {
  use.dtype = flags_.backend.dtype;
  Arena counter;
  log_setup(mesh_, backend_,
            ShardedModel(spec_, use, WeightOptions{}, mesh_.layout(), mesh_.rank(), backend_, counter).model,
            use.dtype);
  const int capability = device().info().is_host ? 0 : kind_of(device()).capability;
  plan_memory(
      counter,
      nccl_buffer_bytes(mesh_.layout(), mesh_.world().node_sizes(), {}, capability, NcclSettings::from_environment()),
      device(), mesh_.world());
  arena_ = Arena(device());
  mesh_.world().together(
      [&] { model_.emplace(spec_, use, WeightOptions{}, mesh_.layout(), mesh_.rank(), backend_, arena_); });
  mesh_.world().together([&] { model_->model.prepare(); });
  file_->load(*model_, mesh_);
  if (mesh_.layout().groups() > 1) weights_hash(*model_, mesh_);  // hosts may have different files at one path
  return *model_;
}

}  // namespace weft
