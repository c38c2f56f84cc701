#include "data/prep.hpp"

#include "app/command.hpp"

namespace weft {
namespace {

class PrepCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Files", Flags::Scope::job);
    flags.add("trainpref", options_.trainpref, "The training text. Each of these three may be a list between commas.");
    flags.add("validpref", options_.validpref, "The validation text.");
    flags.add("testpref", options_.testpref, "The test text.");
    flags.add("destdir", options_.destdir, "Where the token files go. Nothing there is overwritten.");
    flags.add("only-source", only_source_, "One language, as for a language model. This is the default.");
    flags.add("source-lang,s", options_.source_lang, "Read PREF.X rather than PREF.");
    flags.add_one_of("documents", options_.documents, {"lines", "files"}, "What the end-of-text token ends.");

    flags.section("Tokens", Flags::Scope::job);
    flags.add_one_of("bpe", options_.bpe, {"none", "bytes", "gpt2"}, "none splits words on white space.");
    flags.add("gpt2-encoder-json", options_.gpt2_encoder_json, "GPT-2's encoder.json.");
    flags.add("gpt2-vocab-bpe", options_.gpt2_vocab_bpe, "GPT-2's vocab.bpe.");
    flags.add("srcdict", options_.srcdict, "Use this fairseq dictionary rather than build one.");
    flags.add("thresholdsrc", options_.thresholdsrc, "Rarer words become <unk>.");
    flags.add("nwordssrc", options_.nwordssrc, "The size of the dictionary; -1 keeps all words.", {-1});
    flags.add("padding-factor", options_.padding_factor, "Pad the dictionary to a multiple of this.", {1, 1 << 20});
    flags.add("workers", options_.workers, "Threads per rank. 0 takes the rank's share of the cores.", {0, 4096});
  }

  int run(const Job& job) override {
    prepare(job.world, options_);
    return 0;
  }

 private:
  PrepOptions options_;
  bool only_source_ = false;
};

}  // namespace

std::unique_ptr<Command> make_prep_command() {
  return std::make_unique<PrepCommand>();
}

}  // namespace weft
