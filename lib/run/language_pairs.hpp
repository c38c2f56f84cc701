#pragma once

#include "infer/tally.hpp"
#include "run/options.hpp"
#include "run/split.hpp"

// Many languages in one model: fairseq's translation_multi_simple_epoch. All of these throw InputError.
namespace weft {

// One split with all these pairs, for training.
Split open_mixed_split(const Path& data, const std::string& subset, const std::vector<Languages>& pairs);

// A split for each of the pairs that have this subset, for scoring. Warns of those that have not.
std::vector<Split> open_split_of_each(const Path& data, const std::string& subset, const std::vector<Languages>& pairs);

bool any_has_split(const Path& data, const std::string& subset, const std::vector<Languages>& pairs);

// What the flags come to for data with this target tokenizer. A `model` that exists already has the last word.
LanguageTokens settle_language_tokens(const LanguageTokens& flags, const TokenizerSpec& data, const Tokenizers* model);

// Gives the split's dictionaries the tokens, and its sentences those that begin them. Call it before make_plan().
void mark_languages(Split& split, const LanguageTokens& tokens);

void record_language_tokens(Tokenizers& tokenizers, const LanguageTokens& tokens);

// Makes the plan of a mixed split, and logs each pair's share.
void plan_mixed_split(Split& split, const BatchOptions& batches, const PairSampling& sampling);

// Gives a start model that is a folder the languages that `weft prep --add-langs` gave the data.
void add_languages_of_data(TrainOptions& options);

struct SplitScore {
  std::string name;
  std::string whole;  // as the Split has it
  Totals totals;
  double seconds = 0;
};

// Puts the score of each whole subset before those of its pairs. Its loss is that of all their tokens, as in fairseq.
// Its BLEU and chrF are their means, so that each pair counts the same.
std::vector<SplitScore> with_whole_subsets(const std::vector<SplitScore>& scores);

}  // namespace weft
