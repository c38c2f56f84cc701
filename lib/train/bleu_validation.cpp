#include "train/bleu_validation.hpp"

#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "infer/model_search.hpp"
#include "infer/translation_scores.hpp"
#include "interop/hf_pairs.hpp"

namespace weft {

bool score_translations(const Split& split, const ModelSpec& model, const TokenizerSpec& tokenizer,
                        const BleuOptions& options, Translator& translator, const Mesh& mesh, StopVote* stop,
                        Totals& totals) {
  const activity::InPhase phase(Phase::validate);
  const SentenceText writer(tokenizer, with_pieces_joined(options.text, tokenizer), split.text.languages.target);
  const ScoreBasis basis(split.text, tokenizer, options.tokenizer_name());
  TranslationScores scores(basis, writer);
  if (!split.whole.empty()) {
    translator.begin_as(
        search_for_model(options.beam, model, decoder_start(model), tokenizer, split.text.languages.target));
  }
  for (const Range lines : split_range({0, split.info().documents}, kSentencesAtOnce)) {
    std::vector<Sentence> sources;
    std::vector<std::string> references;
    mesh.world().together([&] {
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        Sentence source = read_sentence(*split.text.source, line, split.text.source_opening);
        const Sentence target = read_sentence(*split.text.target, line, split.text.target_opening);
        // Pairs that are too long were skipped for the loss too.
        const bool fits = std::ssize(source.ids) <= translator.longest_source() &&
                          std::ssize(target.ids) <= split.plan->limits().length;
        references.push_back(fits ? scores.reference(line) : "");
        if (fits) sources.push_back(std::move(source));
      }
    });
    bool prints = options.print_samples;
    const auto score = [&](const Sentence& source, const std::vector<Hypothesis>& hypotheses) {
      const std::string& reference = references[source.number - lines.begin];
      scores.add(hypotheses.front().tokens, reference);
      if (!std::exchange(prints, false)) return;
      log::info("example hypothesis: {}", writer.text(hypotheses.front().tokens));
      log::info("example reference: {}", TranslationScores::shown(reference));
    };
    if (!translator.translate(std::move(sources), mesh, score, stop)) return false;
  }
  scores.sum_over(mesh.world().all());
  totals.bleu = scores.bleu();
  totals.chrf = scores.chrf();
  totals.bleu_tokenizer = basis.tokenizer.name;
  return true;
}

std::string translation_scoring(const TrainingData& data, const TrainOptions& options) {
  const TextOptions& text = options.bleu.text;
  const bool joins = with_pieces_joined(text, data.tokenizers.target).remove_bpe != text.remove_bpe;
  const bool by_words = options.save.retention.best_checkpoint_metric == "bleu";
  std::vector<std::string> parts;
  for (const Split& split : data.scored()) {
    const ScoreBasis basis(split.text, data.tokenizers.target, options.bleu.tokenizer_name());
    std::string references = basis.raw != nullptr ? fmt::format("{:016x}", basis.raw->info().digest) : "ids";
    if (joins) references += ", joined";
    parts.push_back(by_words ? fmt::format("{} on {}", basis.tokenizer.name, references) : references);
  }
  return join(parts, "; ");
}

}  // namespace weft
