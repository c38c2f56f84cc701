#pragma once

#include <optional>

#include "app/command.hpp"
#include "interop/model_file.hpp"
#include "run/split.hpp"
#include "tokenize/language_tokens.hpp"

namespace weft {

// The flags with which `eval` and `generate` name a model and place it.
struct ModelFlags {
  Path data;
  Path path;
  Path base_model;
  std::string task;
  Languages languages;
  LanguageTokens language_tokens;
  TokenizerOptions tokenizer;
  ModelOptions arch;
  BackendOptions backend;
  std::string shard_size = "node";

  void declare(Flags& flags);
};

// Collective. Runs a check of the flags that had to wait until the model was known, and logs its notes.
void check_with_model(const Job& job, const std::function<void(Flags&)>& check);

// The model that --path names, on the devices of a job. The three steps are collective.
class LoadedModel {
 public:
  LoadedModel(const ModelFlags& flags, const Job& job);

  // Opens a split of DATA, if that is given: this one, or with no name any. A file that does not describe its model
  // takes the vocabulary from there, and the arch from the flags.
  void open(const std::string& subset, int64_t tokens_per_sample);

  // Before open(). Lets it open all of a model's pairs of languages that the flags leave, rather than ask for one.
  void allow_several_pairs() { allows_several_ = true; }

  // Allocates the model for this use, in the precision of the flags, and reads its weights.
  ShardedModel& load(ModelUse use);

  // Not collective. Throws InputError if the tokenizer could give an id that this vocabulary of the model lacks.
  void check_fits(const Tokenizer& tokenizer, const Vocabulary& vocabulary) const;

  // Every rank must give the same loss, or a score that follows from it. Throws SharedError unless that is finite.
  void check_finite(double loss) const;

  bool translates() const { return translates_; }
  const ModelSpec& spec() const { return spec_; }
  const Tokenizers& tokenizers() const { return tokenizers_; }
  Languages languages() const;  // those of DATA, or else of the flags, or else of the model
  std::optional<Split>& split() { return split_; }
  std::vector<Split*> splits();  // that one, and those of further pairs
  const ModelDescription* description() const { return file_->description(); }
  const Mesh& mesh() const { return mesh_; }
  Device& device() const { return *backend_.device; }
  Arena& arena() { return arena_; }

 private:
  void open_split(std::string subset);
  std::vector<Languages> chosen_pairs() const;
  void open_pairs(const std::string& subset);

  const ModelFlags& flags_;
  const Job& job_;
  Mesh mesh_;
  std::optional<ModelFile> file_;
  bool translates_ = false;
  ModelSpec spec_;
  Tokenizers tokenizers_;
  Languages languages_;
  LanguageTokens language_tokens_;  // has pairs only for a model of many languages
  bool allows_several_ = false;
  std::optional<Split> split_;
  std::vector<Split> further_splits_;
  Backend backend_;
  Arena arena_;
  std::optional<ShardedModel> model_;
};

}  // namespace weft
