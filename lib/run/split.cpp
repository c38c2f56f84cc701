#include "run/split.hpp"

#include "batch/batch_plan.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "families/family.hpp"
#include "tokenize/sentence_frame.hpp"
#include "tokenize/special_tokens.hpp"
#include "tokenize/tokenizer_match.hpp"

namespace weft {

bool has_split(const Path& data, const std::string& name, const std::optional<Languages>& languages) {
  return languages ? has_parallel_split(data, name, *languages) : has_split(data, name);
}

Split::Split(const Path& data, std::string split_name, const std::optional<Languages>& languages)
    : name(std::move(split_name)),
      text(languages ? open_parallel_corpus(data, name, *languages)
                     : ParallelCorpus{.target = open_corpus(data, name)}) {}

const CorpusInfo& Split::info() const {
  if (text.target) return text.target->info();
  throw InputError("{} has sources, but no translations into {}. Prepare this split with both languages.",
                   text.source->info().path.string(), text.languages.target);
}

std::optional<Vocabulary> Split::source_vocabulary() const {
  return text.source ? std::optional(text.source->info().vocabulary) : std::nullopt;
}

Tokenizers Split::tokenizers() const {
  const auto of = [](const std::unique_ptr<Corpus>& side) { return side ? *side->info().tokenizer : TokenizerSpec{}; };
  Tokenizers own{of(text.target), of(text.source)};
  for (const ParallelCorpus& further : further_pairs) {
    if (own.target.kind.empty()) own.target = of(further.target);
  }
  return own;
}

std::vector<const Corpus*> Split::targets() const {
  std::vector<const Corpus*> all{text.target.get()};
  for (const ParallelCorpus& further : further_pairs) all.push_back(further.target.get());
  std::erase(all, nullptr);
  return all;
}

Tokenizers Split::complete(Tokenizers own) const {
  const auto fill = [](TokenizerSpec& spec, const TokenizerSpec& other) {
    if (other.kind.empty() || (!spec.kind.empty() && spec.kind != "none")) return;
    spec.kind = other.kind;
    for (const auto& [role, contents] : only_own_files(other).files) spec.files[role] = contents;
    for (const auto& file : other.files) {  // but how a model's texts begin and end is the model's to say
      if (file.first != kStartIdsRole && file.first != kEndIdsRole) spec.files.insert(file);
    }
  };
  fill(own.source, tokenizers().source);
  fill(own.target, tokenizers().target);
  return own;
}

uint64_t Split::digest() const {
  const auto of = [](const ParallelCorpus& pair) {
    return (pair.target ? pair.target->info().digest : 0) + (pair.source ? 3 * pair.source->info().digest : 0);
  };
  uint64_t digest = of(text);
  for (const ParallelCorpus& pair : further_pairs) digest = keyed_random(digest, of(pair));
  return digest;
}

void Split::make_plan(const BatchOptions& options, int64_t context) {
  info();
  plan = text.source ? plan_translation(text, options) : plan_with_context(*text.target, options, context);
  if (plan->capacity() > 0) {
    log::info("{}: {}", name, plan->summary());
    if (options.break_mode != BreakMode::none)
      log::warn("--sample-break-mode has no effect on {}, whose conversations are packed whole", name);
  }
  warn_of_skipped(options);
}

void Split::warn_of_skipped(const BatchOptions& options) const {
  if (plan->skipped_samples() == 0) return;
  const bool is_limited = plan->capacity() > 0 && options.has_tokens_per_sample;
  log::warn("{}: {} {} are longer than {}--max-target-positions or --max-tokens, and are skipped", name,
            format_count(plan->skipped_samples()), text.source ? "pairs" : "samples",
            text.source ? "--max-source-positions, " : (is_limited ? "--tokens-per-sample, " : ""));
}

void Split::check_ids(const ModelSpec& model, const Tokenizers& owners_tokenizers, const Path& owner) const {
  const auto check = [&](const CorpusInfo& corpus, const Vocabulary& vocabulary, const TokenizerSpec& tokenizer,
                         const char* flag) {
    const bool both_known = !corpus.tokenizer->kind.empty() && !tokenizer.kind.empty();
    // Pretrained models often have more ids than their tokenizers.
    constexpr int64_t kMostSpareIds = 1024;
    const int64_t spare = vocabulary.size - corpus.vocabulary.size;
    const bool padded = family_of(model).has_spare_ids && spare > 0 && (both_known || spare <= kMostSpareIds);
    const bool framed_alike = !model.encoder || !both_known || same_frame(*corpus.tokenizer, tokenizer);
    if ((spare == 0 || padded) && framed_alike && suits_model(*corpus.tokenizer, tokenizer)) return;
    const std::string cure = is_pretrained(tokenizer) ? "weft prep --model and the model's folder"
                                                      : fmt::format("the same --bpe and {}", flag);
    throw InputError("{} ({} ids) was not made with the tokenizer of {} ({} ids). Prepare it with {}.",
                     corpus.path.string(), corpus.vocabulary.size, owner.string(), vocabulary.size, cure);
  };
  if (text.source && model.encoder)
    check(text.source->info(), model.encoder->vocabulary, owners_tokenizers.source, "--srcdict");
  if (text.target)
    check(info(), model.decoder.vocabulary, owners_tokenizers.target, text.source ? "--tgtdict" : "--srcdict");
  for (const ParallelCorpus& further : further_pairs) {
    if (!further.source) check(further.target->info(), model.decoder.vocabulary, owners_tokenizers.target, "--srcdict");
  }
}

void Split::check_same_on_all_ranks(const World& world) const {
  const CorpusInfo& corpus = text.target ? info() : text.source->info();
  const std::string mine = fmt::format("{} {} {} {}", digest(), corpus.tokens, corpus.vocabulary.size,
                                       text.references ? text.references->info().digest : 0);
  world.require_same(mine, [&](const std::string&) {
    return fmt::format("{} holds other data than on {}. Copy the same files to every host.", corpus.path.string(),
                       world.name_of(0));
  });
}

}  // namespace weft
