#include "run/choice_set.hpp"

#include <algorithm>

#include "batch/batching.hpp"
#include "core/activity.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "interop/hf_folder.hpp"
#include "tokenize/model_tokenizer.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {

class ChoiceSet::Encoder {
 public:
  Encoder(const ModelSpec& model, const TokenizerSpec& spec)
      : spec_(spec), tokenizer_(make_tokenizer(spec)), start_(prompt_start(model, spec)) {
    frame_.vocabulary = model.decoder.vocabulary;
  }

  // White space at the end of a context belongs to the choice, as it does to the next word for most tokenizers. The
  // choice's ids are those of the whole text, after as many as the context has by itself.
  std::vector<Sequence> sequences_of(const ChoiceItem& item) {
    const std::string_view context = unicode::strip_right(item.context);
    const std::vector<int32_t> opening = context.empty() ? start_of_no_context() : start_;
    const std::vector<int32_t> before = ids_of(context, opening);
    std::vector<Sequence> sequences;
    for (const std::string& choice : item.choices) {
      std::vector<int32_t> ids = ids_of(item.context + item.delimiter_before(choice) + choice, opening);
      if (ids.size() <= before.size()) {
        throw InputError("choice {} adds no token to the context, and so has no score. Let it begin with a new word.",
                         sequences.size());
      }
      std::ranges::copy(before, ids.begin());
      const int64_t scored = std::ssize(ids) - std::ssize(before);
      frame_.check_ids(ids, *tokenizer_);
      sequences.push_back({std::move(ids), scored});
    }
    return sequences;
  }

 private:
  // A text that spells the opening gets no second one.
  std::vector<int32_t> ids_of(std::string_view text, const std::vector<int32_t>& opening) {
    std::vector<int32_t> ids;
    tokenizer_->encode(text, ids);
    if (std::ranges::mismatch(opening, ids).in1 != opening.end())
      ids.insert(ids.begin(), opening.begin(), opening.end());
    if (ids.empty()) throw InputError("the tokenizer leaves nothing of the context. Make it empty, or give it words.");
    return ids;
  }

  // Something must predict the first token: bos_token, even where texts do not begin with it, or else the end token.
  const std::vector<int32_t>& start_of_no_context() {
    if (!start_.empty()) return start_;
    if (stand_in_.empty()) {
      const std::string token = hf_settings_of(spec_).bos_token;
      const std::optional<int32_t> id = token.empty() ? std::nullopt : find_token(spec_, token);
      stand_in_.push_back(id.value_or(tokenizer_->vocabulary().eos_id));
    }
    return stand_in_;
  }

  const TokenizerSpec& spec_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::vector<int32_t> start_;
  std::vector<int32_t> stand_in_;
  SentenceFrame frame_;
};

BatchLimits with_room_for_choices(const BatchLimits& run, int64_t length) {
  constexpr int64_t kShortSequence = 8;
  const int64_t tokens = std::max(run.tokens, length);
  return {tokens, std::max(run.sequences, ceil_div(tokens, kShortSequence)), std::max(run.length, length), true};
}

void ChoiceSet::encode(const ModelSpec& model, const TokenizerSpec& tokenizer, int64_t positions) {
  if (model.encoder)
    throw InputError("{}: choices are scored by language models, and this one translates.", path_.string());
  if (tokenizer.kind.empty())
    throw InputError("{} is text, and the model has no tokenizer. Attach one with --bpe.", path_.string());
  Encoder encoder(model, tokenizer);
  sequences_.clear();
  limits_ = {.has_loss_weights = true};
  std::vector<int64_t> cut_lines;
  for (const ChoiceItem& item : items_) {
    activity::tick();
    try {
      for (Sequence& sequence : encoder.sequences_of(item)) {
        if (sequence.scored > positions) {
          throw InputError("a choice has {} tokens, but --max-target-positions is {}. Shorten it, or raise that.",
                           sequence.scored, positions);
        }
        if (sequence.inputs() > positions) {
          sequence.ids = std::vector(sequence.ids.end() - positions - 1, sequence.ids.end());  // and frees the rest
          if (cut_lines.empty() || cut_lines.back() != item.line) cut_lines.push_back(item.line);
        }
        limits_.length = std::max(limits_.length, sequence.inputs());
        sequences_.push_back(std::move(sequence));
      }
    } catch (const InputError& error) {
      throw InputError("{}, line {}: {}", path_.string(), item.line, error.what());
    }
  }
  if (cut_lines.empty()) return;
  log::warn("{}: to fit the model's {} positions, the context loses its beginning in {}, first on line {}",
            path_.string(), format_count(positions), count_of(std::ssize(cut_lines), "item"), cut_lines.front());
}

void ChoiceSet::pack(const BatchLimits& most) {
  starts_.assign(1, 0);
  limits_.tokens = limits_.sequences = 0;
  for (int64_t s = 0, tokens = 0; s < choices(); ++s) {
    const int64_t held = s - starts_.back();
    if (held > 0 && (held == most.sequences || tokens + sequences_[s].inputs() > most.tokens)) {
      starts_.push_back(s);
      tokens = 0;
    }
    tokens += sequences_[s].inputs();
    limits_.tokens = std::max(limits_.tokens, tokens);
    limits_.sequences = std::max(limits_.sequences, s + 1 - starts_.back());
  }
  starts_.push_back(choices());
}

void ChoiceSet::load(MicroBatch& batch, int64_t /*epoch*/, int64_t index) const {
  begin_batch(batch, index, size());
  for (int64_t s = starts_[index]; s < starts_[index + 1]; ++s) {
    const auto& [ids, scored] = sequences_[s];
    batch.inputs.insert(batch.inputs.end(), ids.begin(), ids.end() - 1);
    batch.targets.insert(batch.targets.end(), ids.begin() + 1, ids.end());
    batch.loss_weights.resize(batch.tokens() - scored, 0);
    batch.loss_weights.resize(batch.tokens(), 1);
    batch.offsets.push_back(static_cast<int32_t>(batch.tokens()));
  }
}

void ChoiceSet::check_same_on_all_ranks(const World& world) const {
  uint64_t digest = 0;
  for (const ChoiceItem& item : items_) digest = keyed_random(keyed_random(digest, item.choices.size()), item.answer);
  for (const auto& [ids, scored] : sequences_) {
    digest = keyed_random(digest, scored);
    for (const int32_t id : ids) digest = keyed_random(digest, id);
  }
  world.require_same(std::to_string(digest), [&](const std::string&) {
    return fmt::format("{} has other items than on {}. Copy the same file to every host.", path_.string(),
                       world.name_of(0));
  });
}

std::vector<ChoiceSet> open_choice_sets(const std::string& paths, const ModelSpec& model,
                                        const TokenizerSpec& tokenizer) {
  std::vector<ChoiceSet> sets;
  if (paths.empty()) return sets;
  for (const std::string& path : split(paths, ',')) {
    ChoiceSet set(path);
    if (std::ranges::count(sets, set.name(), &ChoiceSet::name) > 0)
      throw InputError("--valid-choices has two files that the log would call '{}'. Rename one.", set.name());
    set.encode(model, tokenizer, model.decoder.max_positions);
    sets.push_back(std::move(set));
  }
  return sets;
}

// With one more for a start token, of which a resumed run may learn only from its checkpoint.
int64_t room_for(const std::vector<ChoiceSet>& sets, const ModelSpec& model) {
  int64_t length = 0;
  for (const ChoiceSet& set : sets) length = std::max(length, set.limits().length + 1);
  return std::min(length, model.decoder.max_positions);
}

}  // namespace weft
