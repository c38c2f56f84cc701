#include "prep/prep.hpp"

#include <algorithm>
#include <deque>

#include "core/activity.hpp"
#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "prep/chat_prep.hpp"
#include "prep/pipes.hpp"
#include "prep/prep_from.hpp"
#include "prep/prep_options.hpp"
#include "prep/prep_texts.hpp"
#include "prep/text_encoder.hpp"
#include "prep/vocabularies.hpp"
#include "tokenize/added_languages.hpp"
#include "tokenize/hf_sentencepiece.hpp"
#include "tokenize/model_tokenizer.hpp"

namespace weft {
namespace {

// Collective. Only rank 0 reads the files.
TokenizerSpec share_tokenizer(const World& world, const PrepOptions& options, PairSide side) {
  TokenizerSpec own;
  world.on_root([&] {
    if (!options.model.empty() && kind_of(options.model) != PathKind::folder) {
      throw InputError(
          "--model {} is no folder. Weft downloads nothing, so fetch a model of the Hub with `hf download`, and name "
          "its folder.",
          options.model.string());
    }
    if (!options.model.empty() && !options.target_lang.empty()) {
      own = pair_tokenizer_for_data(options.model, side);
      if (!options.add_langs.empty()) add_languages(own, options.add_langs);
      return;
    }
    own = options.model.empty() ? read_tokenizer_files(options.tokenizer)
                                : tokenizer_for_data(options.model, options.tokenizer.eos_token);
  });
  if (options.model.empty()) own.kind = tokenizer_kind(options);
  return {world.all().broadcast(own.kind, 0), world.all().broadcast_map(std::move(own.files), 0)};
}

void report(const Side& side, size_t split, const std::string& stem, const TextEncoder::Result& result) {
  const ListedText& text = side.listed[split];
  const token_file::Summary& summary = result.summary;
  const double unknown = 100.0 * static_cast<double>(result.unknown) / static_cast<double>(summary.tokens);
  log::info("{}{}: {} tokens in {}{}{}", stem, side.request.language.empty() ? "" : "." + side.request.language,
            format_count(summary.tokens), count_of(summary.documents, "document"),
            result.empty_lines > 0 ? fmt::format(" ({} empty)", format_count(result.empty_lines)) : "",
            side.spec.files.contains(kDictionaryRole) ? fmt::format(", {:.2f}% <unk>", unknown) : "");
  if (unknown > 50 && side.spec.kind != "none" && !side.request.dictionary.empty()) {
    log::warn("most of {} is <unk>. The symbols of {} must be those that --bpe {} gives.", text.split,
              side.request.dictionary, side.spec.kind);
  }
  if (result.cut_runs > 0) {
    log::warn("{} has more than 1 MiB with no place to cut it, such as one long word. It was encoded in parts.",
              text.origin);
  }
}

// Text to token files. Everything is collective.
class TextPrep {
 public:
  TextPrep(const ChunkPool& pool, const std::vector<PrepOptions>& pairs)
      : pool_(pool), world_(pool.world()), pairs_(pairs), options_(pairs.front()) {}

  // Returns the names of the files written.
  std::vector<std::string> run() {
    find_inputs();
    Destination destination(world_, options_.destdir, outputs_);
    save_pipes(world_, all_files(), destination);
    for (size_t pair = 0; pair < pairs_.size(); ++pair) open_texts(sides_of(pair));
    if (learns_model()) learn_tokenizer(world_, options_, sides_, std::ssize(pairs_), destination);
    make_dictionaries(pool_, options_.joined_dictionary, sides_, destination);
    for (size_t pair = 0; pair < pairs_.size(); ++pair) encode(pairs_[pair], sides_of(pair), destination);
    destination.commit();
    return outputs_;
  }

 private:
  bool learns_model() const { return options_.vocab_size > 0; }
  bool is_parallel() const { return !options_.target_lang.empty(); }

  std::span<Side> sides_of(size_t pair) {
    const size_t count = sides_.size() / pairs_.size();
    return std::span(sides_).subspan(pair * count, count);
  }

  std::vector<TextFile*> all_files() {
    std::vector<TextFile*> files;
    for (Side& side : sides_) {
      for (ListedText& text : side.listed) {
        for (TextFile& file : text.files) files.push_back(&file);
      }
    }
    return files;
  }

  // The start of the name of a split's token file.
  static std::string stem_of(const PrepOptions& pair, const std::string& split) {
    return pair.lang_pairs.empty() ? split : fmt::format("{}.{}-{}", split, pair.source_lang, pair.target_lang);
  }

  void list_pair(const PrepOptions& pair) {
    const size_t first = sides_.size();
    for (const SideRequest& request : requested_sides(pair)) {
      Side side{.request = request, .listed = list_texts(world_, pair, request.language)};
      side.is_repeat = std::ranges::any_of(std::span(sides_).first(first), [&](const Side& earlier) {
        return earlier.listed.front().origin == side.listed.front().origin;
      });
      sides_.push_back(std::move(side));
    }
    if (sides_[first].listed.size() != sides_.back().listed.size()) {
      throw SharedError("the commas in a file's name leave the two languages with different lists. Rename it.", true);
    }
    for (const ListedText& text : sides_[first].listed) outputs_.push_back(stem_of(pair, text.split) + ".h5");
  }

  void find_inputs() {
    for (const PrepOptions& pair : pairs_) list_pair(pair);
    TokenizerSpec spec = share_tokenizer(world_, options_, PairSide::source);
    if (options_.documents == "chat") spec = chat_.emplace(world_, options_, std::move(spec)).spec();
    const bool has_two = !options_.model.empty() && sides_.size() > 1;
    const TokenizerSpec target = has_two ? share_tokenizer(world_, options_, PairSide::target) : spec;
    for (Side& side : sides_) {
      side.spec = (&side - sides_.data()) % 2 == 0 ? spec : target;
      const bool is_new = side.request.dictionary.empty() ? side.request.makes_dictionary : read_dictionary(side);
      const std::string name = dictionary_name(side.request.language);
      if (is_new && std::ranges::count(outputs_, name) == 0) outputs_.push_back(side.dictionary_file = name);
    }
    if (learns_model()) outputs_.emplace_back(learnt_file(options_));
  }

  // False if the destination has it already, as when a split is added.
  bool read_dictionary(Side& side) const {
    std::string text;
    bool present = false;
    world_.on_root([&] {
      const std::string& given = side.request.dictionary;
      text = Dictionary::parse(read_text_file(given), given).text();
      if (text.empty()) throw InputError("{} is empty. Give a fairseq dict.txt.", given);
      present = holds_dictionary(options_.destdir / dictionary_name(side.request.language), text);
    });
    side.spec.files[kDictionaryRole] = world_.all().broadcast(text, 0);
    return !world_.all().any(present);
  }

  TextRules rules_for(const Side& side, size_t split) const {
    std::string documents;
    world_.together([&] { documents = document_kind(options_, side.listed[split]); });
    if (chat_) return ChatPrep::rules();
    if (documents == "jsonl") {
      return {.can_cut = never_cut, .longest_run = limits::kJsonLineBytes, .json_key = options_.json_key};
    }
    TextRules rules = text_rules(side.spec.kind, documents == "lines");
    if (!options_.model.empty() && side.spec.kind == "sentencepiece") rules.can_cut = can_cut_for_hf_sentencepiece;
    rules.unifies_line_ends = options_.documents.empty();
    return rules;
  }

  void open_texts(std::span<Side> sides) {
    for (size_t split = 0; split < sides.front().listed.size(); ++split) {
      for (Side& side : sides) {
        side.texts.push_back(open_text(pool_, side.listed[split], rules_for(side, split)));
      }
      if (sides.size() > 1) check_aligned(pool_, sides[0].texts[split], sides[1].texts[split]);
    }
  }

  void encode(const PrepOptions& pair, std::span<const Side> sides, Destination& destination) {
    std::deque<TextEncoder> encoders;
    for (const Side& side : sides) {
      TextEncoder& encoder =
          encoders.emplace_back(pool_, side.spec, side.spec.files.contains(kDictionaryRole), side.request.language,
                                &side == sides.data() ? "--source-lang" : "--target-lang");
      if (chat_) encoder.use_chat(chat_->options());
      log::info("--bpe {}: a vocabulary of {}{}", side.spec.kind, format_count(encoder.vocabulary().size),
                is_parallel() ? " for " + side.request.language : "");
    }
    for (size_t side = 0; side < sides.size(); ++side)
      encoders.emplace_back(pool_, TokenizerSpec{.kind = "bytes"}, false);
    const Languages languages{pair.source_lang, pair.target_lang};
    for (size_t split = 0; split < sides.front().texts.size(); ++split) {
      const std::string& name = sides.front().listed[split].split;
      const Path path = destination.temporary(stem_of(pair, name) + ".h5");
      std::vector<CorpusInfo> streams;
      // Splits that translations are scored on also keep the raw text, of both sides since either may be the target.
      const size_t count = sides.size() == 2 && name != "train" ? token_file::kGroups.size() : sides.size();
      for (size_t stream = 0; stream < count; ++stream) {
        const Side& side = sides[stream % sides.size()];
        const bool is_raw = stream >= sides.size();
        const TextEncoder::Result result = encoders[stream].spool(side.texts[split], destination.scratch(), name);
        const token_file::Summary& summary = result.summary;
        if (summary.tokens == summary.documents) refuse_empty(side.listed[split].origin);
        if (chat_) {
          chat_->report(name, side.texts[split], result);
        } else if (!is_raw) {
          report(side, split, stem_of(pair, name), result);
        }
        streams.push_back({.path = path,
                           .tokens = summary.tokens,
                           .documents = summary.documents,
                           .vocabulary = encoders[stream].vocabulary(),
                           .tokenizer = is_raw ? TokenizerSpec{.kind = "bytes"} : side.spec,
                           .digest = summary.digest.value(),
                           .has_scored = chat_.has_value()});
      }
      token_file::Writer file(pool_, path, std::move(streams), is_parallel() ? &languages : nullptr);
      for (size_t stream = 0; stream < count; ++stream)
        encoders[stream].write(sides[stream % sides.size()].texts[split], file, stream, name);
      file.finish(name);
    }
  }

  const ChunkPool& pool_;
  const World& world_;
  const std::vector<PrepOptions>& pairs_;
  const PrepOptions& options_;  // of the first pair
  std::vector<Side> sides_;     // pair after pair
  std::optional<ChatPrep> chat_;
  std::vector<std::string> outputs_;
};

}  // namespace

void prepare(const World& world, const PrepOptions& options) {
  const Stopwatch watch;
  std::vector<PrepOptions> pairs;
  world.together([&] {
    pairs = options_by_pair(options);
    for (const PrepOptions& pair : pairs) check_prep_options(pair);
  });
  const ChunkPool pool(world, options.workers);
  const std::vector<std::string> outputs =
      options.from.empty() ? TextPrep(pool, pairs).run() : convert_token_files(pool, options);
  log::info("wrote {} to {} in {:.1f} s", join(outputs, ", "), options.destdir.string(), watch.seconds());
}

}  // namespace weft
