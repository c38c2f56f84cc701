#pragma once

#include "batch/batch_plan.hpp"
#include "corpus/parallel_corpus.hpp"

// What Weft goes on to do with a file that it has accepted, and what must then hold.
namespace weft {
struct ModelDescription;
}

namespace weft::fuzz {

inline constexpr const char* kUsualText = "a b, it's 12 <|endoftext|> \xC3\xA9\n";

// Loads the first micro-batches.
void use(const BatchPlan& plan, const Vocabulary& target, const Vocabulary& source = {});

// Makes the batches of every break mode, alone and in a mix.
void use(const Corpus& corpus);
void use(const ParallelCorpus& corpus);

// Returns the ids of the text.
std::vector<int32_t> use(Tokenizer& tokenizer, std::string_view text = kUsualText);

// With all that travels with a tokenizer: its start and end tokens, its frame, its languages and its templates.
void use(const TokenizerSpec& spec, std::string_view text = kUsualText);

// What generating reads of a model's files.
void use(const ModelDescription& description);

// A small model of this arch.
ModelDescription model_with(const std::string& arch, const TokenizerSpec& tokenizer, const Vocabulary& vocabulary);

// All of both exports but the weights.
void plan_exports(const ModelDescription& description);

}  // namespace weft::fuzz
