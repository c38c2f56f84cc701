#include <numeric>

#include "app/chat_run.hpp"
#include "app/flags/translation_flags.hpp"
#include "app/translation_run.hpp"
#include "core/folder.hpp"
#include "core/log.hpp"
#include "infer/generator.hpp"
#include "infer/model_search.hpp"
#include "interop/hf_folder.hpp"
#include "interop/hf_pairs.hpp"
#include "tokenize/sentence_frame.hpp"

namespace weft {
namespace {

bool holds_only_numbers(const TokenizerSpec& spec, const Tokenizer& tokenizer) {
  std::vector<int32_t> commonest(32);
  std::iota(commonest.begin(), commonest.end(), 4);
  return spec.kind == "none" && tokenizer.vocabulary().size > commonest.back() &&
         tokenizer.symbols(commonest).find_first_not_of("0123456789 ") == std::string::npos;
}

// Text that outgrows the buffers loses its beginning. That must not happen unasked to a model that could read it all.
void check_room(const LoadedModel& loaded, const Prompt& prompt, int64_t added) {
  const int64_t room = loaded.spec().decoder.max_positions;
  const int64_t own = loaded.description() != nullptr ? loaded.description()->model.decoder.max_positions : room;
  const int64_t length = std::ssize(prompt.ids);
  if (own <= room || added <= room - length) return;
  throw InputError(
      "standard input, line {}, has {} tokens, and --max-len-b adds up to {}, but room was made for {} of the model's "
      "{} "
      "positions. Give --max-target-positions {}.",
      prompt.number + 1, length, added, room, own, std::min(own, length + std::min(added, own)));
}

// Each rank takes one line at a time.
void continue_standard_input(LoadedModel& loaded, const BeamOptions& search, bool has_given_room) {
  const World& world = loaded.mesh().world();
  std::unique_ptr<Tokenizer> tokenizer;
  std::vector<int32_t> start;
  std::vector<int32_t> ends;
  SentenceFrame frame;
  frame.vocabulary = loaded.spec().decoder.vocabulary;
  world.together([&] {
    tokenizer = make_tokenizer(loaded.tokenizers().target);
    if (!loaded.tokenizers().target.files.contains(kModelIdsRole)) loaded.check_fits(*tokenizer, frame.vocabulary);
    start = prompt_start(loaded.spec(), loaded.tokenizers().target);
    ends = end_ids(loaded.tokenizers().target, loaded.spec().decoder.vocabulary);
  });
  if (holds_only_numbers(loaded.tokenizers().target, *tokenizer)) {
    log::warn(
        "the model's words are numbers, as in a data-bin of GPT-2's ids. For text, add --bpe gpt2 and its two files.");
  }
  ShardedModel& model = loaded.load(Generator::model_use(loaded.spec()));
  Generator generator(model, loaded.mesh(), loaded.device(), loaded.arena(), search);
  LineReader input;
  for (int64_t done = 0;;) {
    const std::vector<std::string> lines = input.next_lines(world, world.size());
    if (lines.empty()) return;
    std::optional<Prompt> prompt;
    world.together([&] {
      if (world.rank() >= std::ssize(lines)) return;
      tokenizer->encode(lines[world.rank()], prompt.emplace(Prompt{start, done + world.rank(), ends}).ids);
      frame.check_ids(prompt->ids, *tokenizer);
      if (!has_given_room) check_room(loaded, *prompt, search.max_len_b);
    });
    const std::vector<int32_t> added = generator.continue_prompt(prompt);
    NumberedTexts texts;
    if (prompt)
      texts.emplace_back(prompt->number, lines[world.rank()] + text_after(prompt->ids, added, *tokenizer) + "\n");
    print_in_order(texts, world);
    done += std::ssize(lines);
  }
}

// A prompt or a file of them, where only a folder may stand.
void refuse_text_as_data(const Path& data) {
  const std::string word = data.string();
  if (word.empty() || (is_present(data) ? kind_of(data) == PathKind::folder : data.has_parent_path())) return;
  throw InputError(
      "'{}' is no folder of token files. Name one that `weft prep` wrote, or give text on standard input, as in `echo "
      "TEXT | weft generate ...` or `weft generate ... < FILE`.",
      word);
}

class GenerateCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Search", Flags::Scope::job);
    declare_search(flags, options_.search);
    chat_.declare(flags);
    flags.section("Translation", Flags::Scope::job);
    flags.add("gen-subset", subset_, "The split of DATA to translate.");
    flags.add("stdin", reads_input_, "Translate standard input, although DATA is given.");
    flags.add("tagged", options_.tagged, "Print S-, H-, D- and P- lines for standard input too.");
    flags.add("nbest", options_.nbest, "How many translations of each sentence to print.", kPositive);
    declare_bpe_removal(flags, "remove-bpe,post-process", options_.text);
    flags.add_choice("tokenizer", options_.text.moses, Names<bool>{{{"space", false}, {"moses", true}}},
                     "The tokenizer to undo in the output. Input must have been through it already.");
    flags.add_one_of("scoring", options_.scoring, {"bleu", "sacrebleu", "chrf"},
                     "The score to print last. bleu is fairseq's own, which splits at spaces. By default bleu, or "
                     "sacrebleu for Chinese, Japanese and Korean.");
    flags.add_switch(
        "sacrebleu",
        [this](bool on) {
          if (on) options_.scoring = "sacrebleu";
        },
        [this] { return options_.scoring == "sacrebleu"; }, "The same as --scoring sacrebleu.");
    declare_bleu_tokenizer(flags, options_.bleu_tokenizer);
    flags.add("quiet", options_.quiet, "Print only the score.");
    flags.add("batch-size,max-sentences", options_.batch_size, "Sentences in a batch. By default up to 128.",
              {1, 1 << 20});
    flags.add("max-tokens", options_.max_tokens, "Source tokens in a batch. By default 4096.", {1, 1 << 24});
    flags.add("skip-invalid-size-inputs-valid-test", options_.skip_invalid_size, "Skip sentences that are too long.");
    model_.shard_size = "1";
    model_.declare(flags);
    flags.add("tokens-per-sample", tokens_per_sample_,
              "The sequence length in training, for a .safetensors file that does not give it.", kPositive);
  }

  void check(Flags& flags) override {
    log::use_standard_error();
    flags.require("path", "the checkpoint to generate with");
    refuse_text_as_data(model_.data);
    check_bpe_removal(options_.text, "--remove-bpe");
    if (flags.given("beam")) check_nbest();
    chat_.check(flags, options_.search);
  }

  int run(const Job& job) override {
    const bool has_subset = !model_.data.empty() && !reads_input_;
    LoadedModel loaded(model_, job);
    const bool translates = loaded.translates();
    loaded.open(translates && has_subset ? subset_ : "", tokens_per_sample_);
    check_with_model(job, [&](Flags& flags) {
      flags.note_unless(loaded.description() == nullptr, {"tokens-per-sample"}, "since --path describes its own model");
      check_search(flags, options_.search, translates);
      flags.note_unless(translates,
                        {"gen-subset", "tagged", "nbest", "remove-bpe", "tokenizer", "scoring", "sacrebleu", "quiet",
                         "sacrebleu-tokenizer", "batch-size", "max-tokens", "skip-invalid-size-inputs-valid-test"},
                        "on a language model");
      flags.note_unless(!translates || has_subset,
                        {"gen-subset", "scoring", "sacrebleu", "sacrebleu-tokenizer", "quiet"}, "on standard input");
      if (translates && !has_subset && options_.text.moses) {
        log::warn(
            "--tokenizer moses only detokenizes the output. Weft does NOT tokenize the input, so run Moses on it "
            "first.");
      }
      if (loaded.tokenizers().target.kind.empty()) {
        throw InputError(
            "{} has no tokenizer, so it cannot read or write text. Attach one with --bpe, or give a DATA "
            "folder that `weft prep` made with the same ids.",
            model_.path.string());
      }
      if (translates) {
        options_.search = search_for_model(options_.search, loaded.spec(), decoder_start(loaded.spec()),
                                           loaded.tokenizers().target, loaded.languages().target);
      }
      check_nbest();
    });
    if (chat_.is_on) {
      chat(loaded, chat_, options_.search, model_.path);
    } else if (!translates) {
      continue_standard_input(loaded, options_.search, job.flags.given("max-target-positions"));
    } else if (has_subset) {
      translate_split(loaded, options_);
    } else {
      translate_standard_input(loaded, options_);
    }
    return 0;
  }

 private:
  void check_nbest() const {
    if (options_.nbest <= options_.search.beam) return;
    throw InputError("--nbest {} is more than --beam {}. Raise the beam.", options_.nbest, options_.search.beam);
  }

  ModelFlags model_;
  TranslationOptions options_;
  ChatFlags chat_;
  std::string subset_ = "test";
  bool reads_input_ = false;
  int64_t tokens_per_sample_ = 1024;
};

}  // namespace

std::unique_ptr<Command> make_generate_command() {
  return std::make_unique<GenerateCommand>();
}

}  // namespace weft
