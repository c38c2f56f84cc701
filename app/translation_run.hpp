#pragma once

#include "app/loaded_model.hpp"
#include "app/standard_streams.hpp"
#include "infer/sentence_text.hpp"
#include "infer/translator.hpp"

namespace weft {

struct TranslationOptions {
  BeamOptions search;
  TextOptions text;
  int64_t batch_size = 0;
  int64_t max_tokens = 0;
  int64_t nbest = 1;
  bool skip_invalid_size = false;
  bool quiet = false;
  bool tagged = false;         // standard input gets the lines that a split does
  std::string scoring;         // bleu, sacrebleu or chrf; empty for the default
  std::string bleu_tokenizer;  // empty to go by the target language
};

// Both are collective. The first prints fairseq-generate's lines for the loaded split, and its score if it has a
// target. The second prints one line of text for each line of standard input.
void translate_split(LoadedModel& loaded, const TranslationOptions& options);
void translate_standard_input(LoadedModel& loaded, const TranslationOptions& options);

}  // namespace weft
