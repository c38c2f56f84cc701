#include "tokenize/sentencepiece.hpp"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <chrono>
#include <future>
#include <unordered_map>

#include "core/activity.hpp"
#include "core/unicode.hpp"
#include "tokenize/sentencepiece_model.hpp"
#include "tokenize/white_space.hpp"

namespace weft {
namespace {

constexpr size_t kLongestSentence = 4000;  // the trainer skips longer ones

void load(sentencepiece::SentencePieceProcessor& processor, std::string_view model, const std::string& name) {
  sentencepiece_model::check_tables(model, name);
  if (processor.LoadFromSerializedProto({model.data(), model.size()}).ok()) return;
  sentencepiece_model::refuse_foreign(name);
}

void check(const sentencepiece::util::Status& status) {
  if (!status.ok())
    throw InputError("the SentencePiece model cannot encode a text: {}. Copy it again.", status.ToString());
}

class SentencePieceTokenizer final : public Tokenizer {
 public:
  SentencePieceTokenizer(std::string_view model, const std::string& name, std::optional<Dictionary> dictionary)
      : dictionary_(std::move(dictionary)) {
    load(model_, model, name);
    // A model with no end-of-text token is given one after its own ids.
    const int32_t pieces = model_.GetPieceSize();
    vocabulary_ = model_.eos_id() < 0 ? Vocabulary{pieces + 1, pieces} : Vocabulary{pieces, model_.eos_id()};
    if (dictionary_) vocabulary_ = dictionary_->vocabulary();
  }

  Vocabulary vocabulary() const override { return vocabulary_; }

  void encode(std::string_view text, std::vector<int32_t>& ids) override {
    if (dictionary_) {
      check(model_.Encode({text.data(), text.size()}, &pieces_));
      for (const std::string& piece : pieces_) ids.push_back(dictionary_->id_of(piece));
    } else {
      check(model_.Encode({text.data(), text.size()}, &own_ids_));
      ids.insert(ids.end(), own_ids_.begin(), own_ids_.end());
    }
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    bool starts_line = true;
    for (const int32_t id : ids) {
      if (id == vocabulary_.eos_id) {
        text += '\n';
        starts_line = true;
      }
      if (!is_shown(id)) continue;
      std::string_view piece = symbol_of(id);
      if (std::exchange(starts_line, false) && piece.starts_with(kWordStart)) piece.remove_prefix(kWordStart.size());
      append_piece(piece, text);
    }
    return text;
  }

  std::string symbols(std::span<const int32_t> ids) const override {
    std::string line;
    for (const int32_t id : ids) {
      if (is_shown(id)) line.append(line.empty() ? "" : " ").append(symbol_of(id));
    }
    return line;
  }

 private:
  bool is_shown(int32_t id) const {
    if (id < 0 || id >= vocabulary_.size || id == vocabulary_.eos_id) return false;
    return dictionary_ ? id != Dictionary::kBos : !model_.IsControl(id);
  }

  std::string_view symbol_of(int32_t id) const {
    return dictionary_ ? dictionary_->symbol_of(id) : std::string_view(model_.IdToPiece(id));
  }

  void append_piece(std::string_view piece, std::string& text) const {
    if (piece.starts_with("<0x") && model_.IsByte(model_.PieceToId({piece.data(), piece.size()}))) {
      text += static_cast<char>(std::stoi(std::string(piece.substr(3, 2)), nullptr, 16));
      return;
    }
    while (!piece.empty()) {
      const bool space = piece.starts_with(kWordStart);
      text += space ? ' ' : piece[0];
      piece.remove_prefix(space ? kWordStart.size() : 1);
    }
  }

  sentencepiece::SentencePieceProcessor model_;
  std::optional<Dictionary> dictionary_;
  Vocabulary vocabulary_;
  std::vector<std::string> pieces_;
  std::vector<int> own_ids_;
};

// The lines of a text, long ones in parts.
class Sentences final : public sentencepiece::SentenceIterator {
 public:
  explicit Sentences(std::string_view text) : rest_(text) { Next(); }

  bool done() const override { return sentence_.empty(); }
  const std::string& value() const override { return sentence_; }
  sentencepiece::util::Status status() const override { return {}; }

  void Next() override {
    rest_ = unicode::strip_left(rest_);
    const std::string_view front = rest_.substr(0, kLongestSentence);
    size_t end = front.find('\n');
    if (end == std::string_view::npos && front.size() < rest_.size()) end = front.rfind(' ');
    end = std::min(end, front.size());
    while (end < rest_.size() && unicode::is_continuation(rest_[end])) --end;
    sentence_ = rest_.substr(0, end);
    rest_.remove_prefix(end);
  }

 private:
  std::string_view rest_;
  std::string sentence_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_sentencepiece(std::string_view model, const std::string& name,
                                              std::optional<Dictionary> dictionary) {
  return std::make_unique<SentencePieceTokenizer>(model, name, std::move(dictionary));
}

SentencePieceCutter sentencepiece_cutter(std::string_view model, const std::string& name) {
  const auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  load(*processor, model, name);
  return [processor](std::string_view text, std::vector<std::string>& pieces) {
    check(processor->Encode({text.data(), text.size()}, &pieces));
  };
}

// The library does not tell a model's type, but only this one has several ways to cut a text.
bool is_unigram_model(std::string_view model, const std::string& name) {
  sentencepiece::SentencePieceProcessor processor;
  load(processor, model, name);
  std::vector<std::vector<int>> ways;
  return processor.NBestEncode("a", 2, &ways).ok();
}

std::vector<std::string> sentencepiece_pieces(std::string_view model, const std::string& name) {
  sentencepiece::SentencePieceProcessor processor;
  load(processor, model, name);
  std::vector<std::string> pieces(processor.GetPieceSize());
  for (int id = 0; id < processor.GetPieceSize(); ++id) pieces[id] = processor.IdToPiece(id);
  return pieces;
}

std::string learn_sentencepiece(std::string_view text, int64_t size) {
  const std::unordered_map<std::string, std::string> settings{{"model_type", "bpe"},
                                                              {"vocab_size", std::to_string(size)},
                                                              {"hard_vocab_limit", "false"},
                                                              {"character_coverage", "1"},
                                                              {"bos_id", "0"},
                                                              {"pad_id", "1"},
                                                              {"eos_id", "2"},
                                                              {"unk_id", "3"},
                                                              {"num_threads", "1"},
                                                              {"minloglevel", "2"}};
  Sentences sentences(text);
  std::string model;
  // The trainer shows no progress, and the watchdog would take it for stuck.
  auto training = std::async(std::launch::async,
                             [&] { return sentencepiece::SentencePieceTrainer::Train(settings, &sentences, &model); });
  while (training.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) activity::tick();
  const auto status = training.get();
  if (status.ok()) return model;
  const std::string cause = status.ToString();
  if (cause.find("required_chars") != std::string::npos) {
    throw InputError("--vocab-size {} is too small for the different characters of the training text. Raise it.", size);
  }
  throw InputError("SentencePiece could not learn a model from the training text: {}", cause);
}

}  // namespace weft
