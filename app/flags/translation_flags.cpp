#include "app/flags/translation_flags.hpp"

#include <nlohmann/json.hpp>

#include "core/limits.hpp"
#include "infer/bleu_tokenizers.hpp"

namespace weft {
namespace {

constexpr int64_t kMostSampledFrom = 1000;

// The keys of --eval-bleu-args are the flags of `weft generate`.
BeamOptions search_from_json(const std::string& text) {
  if (const std::string excess = limits::json_excess(text); !excess.empty()) throw InputError("{}.", excess);
  const nlohmann::json json = nlohmann::json::parse(text.substr(0, 1 << 12), nullptr, false);
  if (!json.is_object()) throw InputError(R"(is not a JSON object. Write it like '{{"beam": 5, "max_len_b": 10}}'.)");
  BeamOptions search;
  Flags flags;
  declare_search(flags, search);
  try {
    for (const auto& [key, value] : json.items()) {
      if (!flags.has(replaced(key, "_", "-"))) throw InputError("Weft's search has no setting {}.", key);
      flags.set(replaced(key, "_", "-"), value.dump());
    }
    check_search(flags, search, true);
  } catch (const InputError& error) {
    throw InputError("cannot be used: {}", error.what());
  }
  return search;
}

}  // namespace

void declare_languages(Flags& flags, Languages& languages) {
  flags.add("source-lang,s", languages.source, "The language to translate from. By default as DATA has it.");
  flags.add("target-lang,t", languages.target, "The language to translate into.");
}

void declare_search(Flags& flags, BeamOptions& search) {
  SamplingOptions& sampling = search.sampling;
  flags.add("beam", search.beam, "Hypotheses for each sentence. A language model has only 1.", {1, 1000});
  flags.add("lenpen", search.lenpen, "A score is divided by the length to this power.", {-100, 100});
  flags.add("unnormalized", search.unnormalized, "Do not divide a score by the length.");
  flags.add("unkpen", search.unkpen, "Taken from the log-probability of <unk>.");
  flags.add("max-len-a", search.max_len_a,
            "A translation has at most this times its source's length, plus --max-len-b tokens. With neither flag, 200 "
            "or twice the source plus 10, whichever is more.");
  flags.add("max-len-b", search.max_len_b,
            "The most tokens to generate; see also --max-len-a. With --chat the default is 1024.");
  flags.add("min-len", search.min_len, "The fewest tokens to generate.");
  flags.add("no-repeat-ngram-size", search.no_repeat_ngram_size, "No run of this many tokens comes twice.", {0, 1000});
  flags.add("no-generation-config", search.no_generation_config,
            "Do not take the search's defaults from a pretrained translation model.");
  flags.add("sampling", sampling.sampling, "Draw each token at random, rather than take the likeliest.");
  flags.add("temperature", sampling.temperature,
            "Logits are divided by this, so a lower value favours the likeliest tokens.", {1e-6});
  flags.add("sampling-topk", sampling.top_k, "Top-k sampling: draw from only this many of the likeliest tokens.", {-1});
  flags.add("sampling-topp", sampling.top_p,
            "Nucleus sampling: draw from the likeliest tokens that add up to this probability.", {-1, 1});
  flags.add("seed", search.seed, "The random seed of --sampling.");
}

void check_search(Flags& flags, BeamOptions& search, bool translates) {
  search.has_given_length = flags.given("max-len-a") || flags.given("max-len-b");
  for (const char* name : {"beam", "lenpen", "min-len", "no-repeat-ngram-size"}) {
    if (flags.given(name)) search.given.insert(name);
  }
  const SamplingOptions& sampling = search.sampling;
  flags.note_unless(sampling.sampling, {"sampling-topk", "sampling-topp", "seed"}, "without --sampling");
  flags.note_unless(sampling.sampling || translates, {"temperature"}, "without --sampling");
  flags.note_unless(translates, {"lenpen", "unnormalized", "unkpen", "max-len-a", "no-generation-config"},
                    "on a language model");
  flags.note_unless(!search.unnormalized, {"lenpen"}, "with --unnormalized");
  if (search.max_len_b == 0 && (!translates || search.max_len_a == 0)) {
    throw InputError("--max-len-b 0 leaves no room for a token. Raise it.");
  }
  if (!translates && flags.given("beam") && search.beam > 1) {
    throw InputError("--beam {}: a language model has no beam search. Leave it out, or use --sampling.", search.beam);
  }
  if (!translates && search.no_repeat_ngram_size > 0)
    throw InputError("--no-repeat-ngram-size is for translation models. Leave it out, or use --sampling.");
  if (translates && sampling.sampling && (sampling.top_k < 1 || sampling.top_k > kMostSampledFrom)) {
    throw InputError("--sampling of translations needs --sampling-topk, from 1 to {}.", kMostSampledFrom);
  }
}

void declare_bpe_removal(Flags& flags, const std::string& names, TextOptions& text) {
  flags.add_optional(
      names, text.remove_bpe, "subword_nmt",
      "Join pieces that were cut before `weft prep`: subword_nmt (if no value is given) or sentencepiece.");
}

void declare_bleu_tokenizer(Flags& flags, std::string& name) {
  flags.add_one_of("sacrebleu-tokenizer", name, bleu_tokenizer_names(),
                   "How BLEU cuts text into words; by default as sacreBLEU does for the target language. For MeCab's, "
                   "char stands in.");
}

void declare_bleu(Flags& flags, BleuOptions& bleu) {
  flags.add("eval-bleu", bleu.eval_bleu, "Translate the splits that are scored, and give sacreBLEU's BLEU and chrF.");
  flags.add_custom(
      "eval-bleu-args",
      [&bleu](const std::string& text) {
        bleu.beam = search_from_json(text);
        bleu.beam_text = text;
      },
      [&bleu] { return bleu.beam_text; }, R"(The search, like '{"beam": 5, "max_len_a": 1.2, "max_len_b": 10}'.)");
  flags.add_choice("eval-bleu-detok", bleu.text.moses, Names<bool>{{{"space", false}, {"moses", true}}},
                   "The tokenizer to undo before scoring.");
  declare_bpe_removal(flags, "eval-bleu-remove-bpe", bleu.text);
  declare_bleu_tokenizer(flags, bleu.tokenizer);
  flags.add("eval-tokenized-bleu", bleu.tokenized, "The same as --sacrebleu-tokenizer none.");
  flags.add("eval-bleu-print-samples", bleu.print_samples, "Log a translation at each validation.");
}

void check_bleu(Flags& flags, const BleuOptions& bleu, bool translates, const std::string& arch) {
  if (bleu.eval_bleu && !translates) {
    throw InputError("--eval-bleu is for translation, and --arch {} is a language model. Leave it out.", arch);
  }
  if (bleu.tokenized && !bleu.tokenizer.empty() && bleu.tokenizer != "none") {
    throw InputError(
        "--eval-tokenized-bleu splits only at spaces, and --sacrebleu-tokenizer {} does not. Leave one out.",
        bleu.tokenizer);
  }
  check_bpe_removal(bleu.text, "--eval-bleu-remove-bpe");
  flags.note_unless(bleu.eval_bleu,
                    {"eval-bleu-args", "eval-bleu-detok", "eval-bleu-remove-bpe", "eval-tokenized-bleu",
                     "eval-bleu-print-samples", "sacrebleu-tokenizer"},
                    "without --eval-bleu");
}

void check_bleu(Flags& flags, const TrainOptions& options) {
  const RetentionOptions& retention = options.save.retention;
  const std::string& metric = retention.best_checkpoint_metric;
  check_bleu(flags, options.bleu, options.translates(), options.arch());
  if (scores_translations(metric) && !options.bleu.eval_bleu)
    throw InputError("--best-checkpoint-metric {} needs --eval-bleu.", metric);
  if (scores_translations(metric) && !retention.maximize_best_checkpoint_metric) {
    throw InputError("--best-checkpoint-metric {} would keep the worst model. Add --maximize-best-checkpoint-metric.",
                     metric);
  }
  flags.note_unless(!options.validation.disable_validation, {"eval-bleu"}, "with --disable-validation");
}

}  // namespace weft
