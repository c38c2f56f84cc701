#include "run/mixed_corpora.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "batch/corpus_mix.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "corpus/data_folders.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/tokenizer_match.hpp"

namespace weft {
namespace {

// The folders' own names. Those that are not unique get their place in DATA too.
std::vector<std::string> corpus_names(const Path& data) {
  std::vector<std::string> bare;
  for (const Path& folder : folders_of(data)) {
    const Path normal = folder.lexically_normal();
    bare.push_back((normal.has_filename() ? normal : normal.parent_path()).filename().string());
  }
  std::vector<std::string> names = bare;
  for (size_t i = 0; i < names.size(); ++i) {
    if (std::ranges::count(bare, bare[i]) > 1) names[i] += fmt::format("-{}", i + 1);
  }
  return names;
}

bool have_same_ids(const CorpusInfo& a, const CorpusInfo& b) {
  if (a.tokenizer->kind.empty() || b.tokenizer->kind.empty())
    return a.vocabulary.size == b.vocabulary.size && a.vocabulary.eos_id == b.vocabulary.eos_id;
  return a.vocabulary.size == b.vocabulary.size && suits_model(*b.tokenizer, *a.tokenizer);
}

void check_same_chat_format(const CorpusInfo& a, const CorpusInfo& b) {
  const auto file = [](const CorpusInfo& corpus, const char* role) {
    return corpus.tokenizer->files.contains(role) ? corpus.tokenizer->files.at(role) : "";
  };
  if (file(a, kReplyEndRole) == file(b, kReplyEndRole) && file(a, kChatTemplateRole) == file(b, kChatTemplateRole))
    return;
  throw InputError("{} and {} were made with different chat templates, but a model has one. Prepare both with it.",
                   a.path.string(), b.path.string());
}

// Comparing tokenizers takes time, so each is compared only with the first that is known. So are chat templates.
void check_mixable(const std::vector<const Corpus*>& corpora) {
  const CorpusInfo* reference = &corpora.front()->info();
  const CorpusInfo* first_chat = nullptr;
  for (size_t i = 0; i < corpora.size(); ++i) {
    const CorpusInfo& next = corpora[i]->info();
    if (i > 0 && !have_same_ids(*reference, next)) {
      throw InputError(
          "{} ({} ids) and {} ({} ids) were made with different tokenizers, but a model has one for all its corpora. "
          "Prepare them with the same --model, or the same --bpe and --srcdict.",
          reference->path.string(), reference->vocabulary.size, next.path.string(), next.vocabulary.size);
    }
    if (reference->tokenizer->kind.empty()) reference = &next;
    if (next.tokenizer->files.contains(kReplyEndRole)) {
      if (first_chat == nullptr) first_chat = &next;
      check_same_chat_format(*first_chat, next);
    }
    for (const Corpus* earlier : std::span(corpora).first(i)) {
      if (earlier->info().digest != next.digest) continue;
      throw InputError("{} and {} hold the same tokens. List one in DATA, with the sum of their --data-weights.",
                       earlier->info().path.string(), next.path.string());
    }
  }
}

// How often a corpus is read in so many micro-batches.
double epochs_in(const CorpusMix& mix, size_t corpus, double batches) {
  if (mix.tokens_of(corpus) == 0) return 0;
  return batches * mix.mean_batch_tokens() * mix.share_of(corpus) / static_cast<double>(mix.tokens_of(corpus));
}

std::string times(double epochs) {
  return epochs < 1 ? fmt::format("{:.2g} times", epochs) : fmt::format("{:.2f} times", epochs);
}

// Until --max-update or --max-epoch; nothing if the run has neither. The last update of an epoch may be short.
std::optional<double> batches_left(const TrainOptions& options, const Progress& progress) {
  const auto epoch = static_cast<double>(progress.epoch_batches);
  const int64_t rest = progress.epoch_batches - progress.batch;
  std::optional<double> left;
  if (options.max_epoch > 0)
    left = static_cast<double>(options.max_epoch - progress.epoch) * epoch + static_cast<double>(rest);
  if (options.schedule.max_update <= 0) return left;
  const int64_t size = progress.batches_per_update;
  const int64_t updates = options.schedule.max_update - progress.updates;
  const int64_t later = updates - ceil_div(rest, size);
  const int64_t in_epoch = ceil_div(progress.epoch_batches, size);
  const int64_t whole_epochs = later / in_epoch;
  const double by_updates =
      later <= 0 ? static_cast<double>(std::min(std::max<int64_t>(updates, 0) * size, rest))
                 : static_cast<double>(whole_epochs) * epoch + static_cast<double>(rest + later % in_epoch * size);
  return std::min(left.value_or(by_updates), by_updates);
}

}  // namespace

Split open_corpus_mix(const DataOptions& data) {
  const std::vector<Path> folders = folders_of(data.data);
  if (folders.size() != data.data_weights.size()) {
    throw InputError("--data-weights has {}, but DATA has {}. Give one for each, like a:b --data-weights 0.7,0.3.",
                     count_of(std::ssize(data.data_weights), "weight"), count_of(std::ssize(folders), "folder"));
  }
  Split split(folders.front(), data.train_subset, std::nullopt);
  for (const Path& folder : std::span(folders).subspan(1))
    split.further_pairs.push_back({.target = open_corpus(folder, data.train_subset)});
  check_mixable(split.targets());
  return split;
}

std::vector<Split> open_split_of_each_corpus(const Path& data, const std::string& subset) {
  const std::vector<Path> folders = folders_of(data);
  const std::vector<std::string> names = corpus_names(data);
  const bool any_has = has_split(data, subset);
  std::vector<Split> splits;
  for (size_t i = 0; i < folders.size(); ++i) {
    if (any_has && !has_split(folders[i], subset)) {
      log::warn("{} has no split named {}, so that corpus is not scored", folders[i].string(), subset);
      continue;
    }
    Split& added = splits.emplace_back(folders[i], subset, std::nullopt);
    if (folders.size() > 1) added.whole = std::exchange(added.name, fmt::format("{}.{}", subset, names[i]));
  }
  return splits;
}

void plan_corpus_mix(Split& split, const DataOptions& data, const BatchOptions& batches,
                     const std::function<bool(const CorpusInfo&)>& skips) {
  std::vector<CorpusMix::Member> members;
  for (const Corpus* corpus : split.targets())
    members.push_back({corpus, data.data_weights[members.size()], skips(corpus->info())});
  auto mix = std::make_unique<CorpusMix>(members, batches);
  const auto epoch = static_cast<double>(mix->size());
  const std::vector<std::string> names = corpus_names(data.data);
  for (size_t i = 0; i < names.size(); ++i) {
    if (members[i].weight == 0) {
      log::info("{}: its weight is 0, so it is not trained on", names[i]);
      continue;
    }
    log::info("{}: {:.4g}% of the tokens in the loss. It has {}, and is read {} in an epoch.", names[i],
              100 * mix->share_of(i), format_count(mix->tokens_of(i)), times(epochs_in(*mix, i, epoch)));
  }
  split.mixed_tokens = std::llround(epoch * mix->mean_batch_tokens());
  split.mix = mix.get();
  split.plan = std::move(mix);
  split.warn_of_skipped(batches);
}

void resume_corpus_mix(const Split& split, const TrainOptions& options, int64_t skipped, Progress& progress) {
  if (split.mix == nullptr) return;
  const std::vector<CorpusPlace> saved = progress.corpora;
  split.mix->resume({progress.epoch, progress.batch}, saved, skipped);
  record_corpus_places(split, progress);

  const std::vector<std::string> names = corpus_names(options.data.data);
  const std::optional<double> left = batches_left(options, progress);
  std::vector<std::string> totals;
  for (size_t i = 0; i < names.size(); ++i) {
    const CorpusPlace& place = progress.corpora[i];
    const auto before = std::ranges::find(saved, place.digest, &CorpusPlace::digest);
    if (before == saved.end()) {
      if (!saved.empty()) log::info("{} is new to the run, and begins its first epoch", names[i]);
    } else if (before->samples != place.samples && before->sample > 0) {
      log::warn(
          "{} now has {} samples, not {}. Training goes on from the same fraction of its epoch, so some may be "
          "repeated or left out.",
          names[i], format_count(place.samples), format_count(before->samples));
    }
    totals.push_back(names[i] + " " + times(place.epochs() + epochs_in(*split.mix, i, left.value_or(0))));
  }
  if (left > 0) log::info("by its end, the run will have read {}", join(totals, ", "));
}

void record_corpus_places(const Split& split, Progress& progress) {
  if (split.mix != nullptr) progress.corpora = split.mix->places_before({progress.epoch, progress.batch});
}

}  // namespace weft
