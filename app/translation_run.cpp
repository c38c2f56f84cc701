#include "app/translation_run.hpp"

#include <numbers>

#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "infer/translation_scores.hpp"

namespace weft {
namespace {

// What both kinds of input share: the search, the limit on a source's length, and the closing counts.
class TranslationRun {
 public:
  TranslationRun(LoadedModel& loaded, const TranslationOptions& options, int64_t longest_source)
      : loaded_(loaded), options_(options), limit_(loaded.spec().encoder->max_positions) {
    std::optional<SearchPlan> plan;
    world().together([&] {
      const auto [source, target] = loaded.languages();
      const bool names_target = source_names_target(loaded.tokenizers().source);
      source_.emplace(loaded.tokenizers().source, options.text, names_target ? target : source,
                      names_target ? "--target-lang" : "--source-lang");
      if (!loaded.tokenizers().source.files.contains(kModelIdsRole))  // with which each id is checked as it comes
        loaded.check_fits(source_->tokenizer(), loaded.spec().encoder->vocabulary);
      target_.emplace(loaded.tokenizers().target, options.text, loaded.languages().target);
      plan.emplace(options.search, loaded.spec(), std::min(longest_source, limit_), options.batch_size,
                   options.max_tokens);
    });
    ModelUse use{.mode = Mode::evaluate};
    plan->extend(use);
    ShardedModel& model = loaded.load(use);
    translator_.emplace(*plan, model, loaded.device(), loaded.arena());
    watch_ = {};
  }

  const World& world() const { return loaded_.mesh().world(); }
  const SentenceText& source() const { return *source_; }
  const SentenceText& target() const { return *target_; }

  // False for a sentence that is too long and is to be skipped.
  bool admits(const Sentence& sentence, const std::string& origin) {
    if (std::ssize(sentence.ids) <= limit_) return true;
    if (!options_.skip_invalid_size) {
      throw InputError(
          "{}, line {}, has {} tokens, but the model's --max-source-positions is {}. Split it, or skip such "
          "lines with --skip-invalid-size-inputs-valid-test.",
          origin, sentence.number + 1, sentence.ids.size(), limit_);
    }
    ++skipped_;
    return false;
  }

  void translate(std::vector<Sentence> sentences, const Translator::Done& done) {
    sentences_ += std::ssize(sentences);
    translator_->translate(std::move(sentences), loaded_.mesh(), [&](const Sentence& sentence, const auto& hypotheses) {
      tokens_ += std::ssize(hypotheses.front().tokens) + 1;
      done(sentence, hypotheses);
    });
    log::status("");
  }

  // Collective.
  void log_counts() const {
    const int64_t tokens = world().all().reduced(tokens_, Communicator::Op::sum);
    const double seconds = watch_.seconds();
    if (skipped_ > 0)
      log::warn("{} lines are longer than --max-source-positions, and were skipped", format_count(skipped_));
    log::info("Translated {} sentences ({} tokens) in {:.1f}s ({:.2f} sentences/s, {:.2f} tokens/s)",
              format_count(sentences_), format_count(tokens), seconds, static_cast<double>(sentences_) / seconds,
              static_cast<double>(tokens) / seconds);
  }

 private:
  LoadedModel& loaded_;
  const TranslationOptions& options_;
  int64_t limit_;
  std::optional<SentenceText> source_;
  std::optional<SentenceText> target_;
  std::optional<Translator> translator_;
  Stopwatch watch_;
  int64_t sentences_ = 0;
  int64_t tokens_ = 0;
  int64_t skipped_ = 0;
};

// Scores are in bits.
std::string hypothesis_lines(int64_t number, const Hypothesis& hypothesis, const SentenceText& writer) {
  std::vector<std::string> by_token;
  by_token.reserve(hypothesis.log_probabilities.size());
  for (const float value : hypothesis.log_probabilities)
    by_token.push_back(fmt::format("{:.4f}", value / std::numbers::ln2));
  return fmt::format("H-{0}\t{1}\t{2}\nD-{0}\t{1}\t{3}\nP-{0}\t{4}\n", number, hypothesis.score / std::numbers::ln2,
                     writer.symbols(hypothesis.tokens), writer.text(hypothesis.tokens), join(by_token, " "));
}

int64_t longest_document(const Corpus& corpus) {
  std::vector<int64_t> offsets;
  int64_t longest = 0;
  for (int64_t first = 0; first < corpus.info().documents; first += kSentencesAtOnce) {
    offsets.resize(std::min(kSentencesAtOnce, corpus.info().documents - first) + 1);
    corpus.read_offsets(first, offsets);
    for (size_t i = 1; i < offsets.size(); ++i) longest = std::max(longest, offsets[i] - offsets[i - 1]);
  }
  return longest;
}

// A split's scores: sacreBLEU's, and fairseq's own BLEU on the words between spaces.
class SplitScores {
 public:
  SplitScores(const ScoreBasis& basis, const TokenizerSpec& tokenizer, const std::string& language,
              const SentenceText& writer, const TranslationOptions& options)
      : basis_(basis),
        writer_(writer),
        joiner_(tokenizer, with_pieces_joined(options.text, tokenizer), language),
        scoring_(options.scoring),
        sacrebleu_(basis, joiner_) {
    const bool has_plain_words = options.bleu_tokenizer.empty() && basis.wanted == "13a";
    if (scoring_.empty()) scoring_ = has_plain_words ? "bleu" : "sacrebleu";
  }

  struct Reference {
    std::string text;
    std::string words;  // for fairseq's score
    std::string shown;  // written as the hypotheses are
  };

  Reference read(int64_t line) const {
    return {sacrebleu_.reference(line), writer_.words(read_sentence(*basis_.ids, line).words(), kUnknownInReference),
            TranslationScores::shown(TranslationScores(basis_, writer_).reference(line))};
  }

  void add(std::span<const int32_t> hypothesis, const Reference& reference) {
    sacrebleu_.add(hypothesis, reference.text);
    fairseq_.add(plain_words(writer_.words(hypothesis, kUnknownInHypothesis)), plain_words(reference.words));
  }

  // Collective. Logs sacreBLEU's scores, and returns the one that --scoring chooses.
  std::string finish(const Communicator& ranks) {
    sacrebleu_.sum_over(ranks);
    fairseq_.sum_over(ranks);
    log::info("As sacreBLEU scores it: BLEU {:.2f}, chrF {:.2f}. {}.", sacrebleu_.bleu(), sacrebleu_.chrf(),
              basis_.in_words());
    if (scoring_ == "bleu") return fairseq_.line(Bleu::Style::fairseq);
    return scoring_ == "chrf" ? sacrebleu_.chrf_line() : sacrebleu_.bleu_line();
  }

 private:
  ScoreBasis basis_;
  const SentenceText& writer_;
  SentenceText joiner_;
  std::string scoring_;
  TranslationScores sacrebleu_;
  Bleu fairseq_;
};

}  // namespace

void translate_split(LoadedModel& loaded, const TranslationOptions& options) {
  const Split& split = *loaded.split();
  const Corpus& sources = *split.text.source;
  const World& world = loaded.mesh().world();
  int64_t longest = 0;
  world.together([&] { longest = longest_document(sources) + (split.text.source_opening ? 1 : 0); });
  TranslationRun run(loaded, options, longest);
  std::optional<SplitScores> scores;
  const TokenizerSpec& tokenizer = loaded.tokenizers().target;
  if (split.text.target)
    scores.emplace(ScoreBasis(split.text, tokenizer, options.bleu_tokenizer), tokenizer, loaded.languages().target,
                   run.target(), options);

  for (int64_t first = 0; first < sources.info().documents; first += kSentencesAtOnce) {
    std::vector<Sentence> sentences;
    std::vector<SplitScores::Reference> references;
    world.together([&] {
      for (int64_t line = first; line < std::min(first + kSentencesAtOnce, sources.info().documents); ++line) {
        Sentence sentence = read_sentence(sources, line, split.text.source_opening);
        const bool admitted = run.admits(sentence, sources.info().path.string());
        if (admitted) sentences.push_back(std::move(sentence));
        if (scores) references.push_back(admitted ? scores->read(line) : SplitScores::Reference{});
      }
    });
    NumberedTexts results;
    run.translate(std::move(sentences), [&](const Sentence& sentence, const std::vector<Hypothesis>& hypotheses) {
      const int64_t number = sentence.number;
      std::string lines = fmt::format("S-{}\t{}\n", number, run.source().text(sentence.words()));
      if (scores) {
        lines += fmt::format("T-{}\t{}\n", number, references[number - first].shown);
        scores->add(hypotheses.front().tokens, references[number - first]);
      }
      for (int64_t i = 0; i < std::min(options.nbest, std::ssize(hypotheses)); ++i) {
        lines += hypothesis_lines(number, hypotheses[i], run.target());
      }
      if (!options.quiet) results.emplace_back(number, std::move(lines));
    });
    print_in_order(std::move(results), world);
  }
  run.log_counts();
  if (!scores) return;
  const std::string score = scores->finish(world.all());
  const std::string line = fmt::format("Generate {} with beam={}: {}\n", split.name, options.search.beam, score);
  print_in_order(world.is_root() ? NumberedTexts{{0, line}} : NumberedTexts{}, world);
}

// A line that is blank or skipped gives an empty one.
void translate_standard_input(LoadedModel& loaded, const TranslationOptions& options) {
  const StackSpec& encoder = *loaded.spec().encoder;
  TranslationRun run(loaded, options, encoder.max_positions);
  const World& world = run.world();
  LineReader input;
  for (int64_t number = 0;;) {
    const std::vector<std::string> lines = input.next_lines(world, kSentencesAtOnce);
    if (lines.empty()) break;
    std::vector<Sentence> sentences;
    NumberedTexts results;
    world.together([&] {
      for (const std::string& line : lines) {
        Sentence sentence{number++, run.source().read(trim(line))};
        if (!sentence.ids.empty() && run.admits(sentence, "standard input")) {
          sentences.push_back(std::move(sentence));
        } else if (world.is_root()) {
          const std::string empty = options.tagged ? fmt::format("H-{0}\t0\t\nD-{0}\t0\t\n", sentence.number) : "\n";
          results.emplace_back(sentence.number, join(std::vector(options.nbest, empty), ""));
        }
        activity::tick();
      }
    });
    run.translate(std::move(sentences), [&](const Sentence& sentence, const std::vector<Hypothesis>& hypotheses) {
      std::string text;
      if (options.tagged) text = fmt::format("S-{}\t{}\n", sentence.number, run.source().text(sentence.words()));
      for (int64_t i = 0; i < options.nbest; ++i) {
        const bool found = i < std::ssize(hypotheses);
        if (!options.tagged) text += (found ? run.target().text(hypotheses[i].tokens) : "") + "\n";
        if (options.tagged && found) text += hypothesis_lines(sentence.number, hypotheses[i], run.target());
      }
      results.emplace_back(sentence.number, std::move(text));
    });
    print_in_order(std::move(results), world);
  }
  run.log_counts();
}

}  // namespace weft
