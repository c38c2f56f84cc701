#include "prep/prep.hpp"

#include "app/chat_run.hpp"
#include "app/command.hpp"
#include "app/flags/common_flags.hpp"
#include "app/flags/language_flags.hpp"
#include "core/limits.hpp"

namespace weft {
namespace {

class PrepCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Files", Flags::Scope::job);
    flags.add_paths(
        "trainpref", options_.trainpref,
        "The training text: a file, a folder, a quoted pattern, - for standard input, or a list between commas.");
    flags.add_paths("validpref", options_.validpref, "The validation text, in the same forms as --trainpref.");
    flags.add_paths("testpref", options_.testpref, "The test text, in the same forms as --trainpref.");
    flags.add("from", options_.from, "Convert a fairseq data-bin, or token files of Megatron, llm.c or nanoGPT.");
    flags.add("destdir", options_.destdir, "Where the token files go. Nothing there is overwritten.");
    flags.add("source-lang,s", options_.source_lang,
              "Add .X to the names of the files: with -s en, --trainpref train reads train.en.");
    flags.add("target-lang,t", options_.target_lang,
              "Make a parallel corpus, whose translations are in the files that end in .X.");
    declare_lang_pairs(flags, options_.lang_pairs,
                       "Make parallel corpora with one vocabulary, like en-de,en-fi, from train.en-de.en and so on.");
    flags.add("only-source", options_.only_source, "Read one language. This is the default without --target-lang.");
    options_.documents.clear();
    flags.add_one_of(
        "documents", options_.documents, {"lines", "files", "jsonl", "chat"},
        "What the end-of-text token ends. By default jsonl for .jsonl and .parquet, files with --model, and "
        "else lines. With chat, each line is a conversation, whose replies count in the loss.");
    flags.add("json-key", options_.json_key, "The key of the text in JSON Lines, or its column in Parquet.");
    flags.add("workers", options_.workers, "Threads per rank. 0 takes the rank's share of the cores.",
              {0, limits::kThreads});

    declare_tokenizer(flags, options_.tokenizer);
    flags.add("model", options_.model,
              "A Hugging Face folder. Take its tokenizer, start and end tokens and chat template.");
    flags.add("add-langs", options_.add_langs, "Give --model tokens for these new languages, between commas.");
    declare_chat_template(flags, options_.chat);

    flags.section("Vocabulary", Flags::Scope::job);
    flags.add("vocab-size", options_.vocab_size,
              "Learn a tokenizer of this size, with --bpe sentencepiece or hf. With --from, the number of ids.");
    flags.add("eos-id", options_.eos_id, "The end-of-text token of the ids in --from; -1 takes the last.", {-1});
    flags.add("srcdict", options_.srcdict, "Use this fairseq dictionary rather than build one.");
    flags.add("tgtdict", options_.tgtdict, "As --srcdict, for the target language.");
    flags.add("joined-dictionary", options_.joined_dictionary, "One dictionary for both languages.");
    flags.add("thresholdsrc", options_.thresholdsrc, "Words that occur fewer times than this become <unk>.");
    flags.add("thresholdtgt", options_.thresholdtgt, "As --thresholdsrc, for the target language.");
    flags.add("nwordssrc", options_.nwordssrc, "The size of the dictionary; -1 keeps all words.", {-1});
    flags.add("nwordstgt", options_.nwordstgt, "As --nwordssrc, for the target language.", {-1});
    flags.add("padding-factor", options_.padding_factor, "Pad the dictionary to a multiple of this.", {1, 1 << 20});
  }

  void check(Flags& flags) override {
    const bool goes_by_names = options_.target_lang.empty() && options_.lang_pairs.empty() && options_.from.empty();
    if (!flags.given("documents") && !goes_by_names) options_.documents = "lines";
  }

  int run(const Job& job) override {
    prepare(job.world, options_);
    return 0;
  }

 private:
  PrepOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_prep_command() {
  return std::make_unique<PrepCommand>();
}

}  // namespace weft
