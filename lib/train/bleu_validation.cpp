#include "train/bleu_validation.hpp"

#include "core/activity.hpp"
#include "core/log.hpp"
#include "infer/bleu.hpp"

namespace weft {

std::optional<double> validation_bleu(const Split& split, const TrainingData& data, const BleuOptions& options,
                                      Translator& translator, const Mesh& mesh, StopVote& stop) {
  const activity::InPhase phase(Phase::validate);
  const SentenceText writer(data.tokenizers.target, options.text);
  const auto words = [&](const std::string& text) { return options.tokenized ? plain_words(text) : words_13a(text); };
  const int64_t lines = split.info().documents;
  Bleu bleu;
  for (int64_t first = 0; first < lines; first += kSentencesAtOnce) {
    std::vector<Sentence> sources;
    std::vector<std::string> references;
    mesh.world().together([&] {
      for (int64_t line = first; line < std::min(first + kSentencesAtOnce, lines); ++line) {
        Sentence source = read_sentence(*split.text.source, line);
        const Sentence target = read_sentence(*split.text.target, line);
        references.push_back(writer.text(target.words(), kUnknownInReference));
        // Pairs that are too long were skipped for the loss too.
        if (std::ssize(source.ids) > data.search->source_length || std::ssize(target.ids) > split.plan->limits().length)
          continue;
        sources.push_back(std::move(source));
      }
    });
    bool prints = options.print_samples;
    const auto score = [&](const Sentence& source, const std::vector<Hypothesis>& hypotheses) {
      const std::string hypothesis = writer.text(hypotheses.front().tokens, kUnknownInHypothesis);
      const std::string& reference = references[source.number - first];
      bleu.add(words(hypothesis), words(reference));
      if (!std::exchange(prints, false)) return;
      log::info("example hypothesis: {}", hypothesis);
      log::info("example reference: {}", reference);
    };
    if (!translator.translate(std::move(sources), mesh, score, &stop)) return std::nullopt;
  }
  bleu.sum_over(mesh.world().all());
  return bleu.score(Bleu::Style::sacrebleu);
}

}  // namespace weft
