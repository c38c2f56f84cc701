#include "tokenize/sentencepiece_export.hpp"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "tokenize/hf_settings.hpp"
#include "tokenize/piece_table.hpp"
#include "tokenize/sentencepiece.hpp"
#include "tokenize/sentencepiece_model.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;
using namespace sentencepiece_model;

[[noreturn]] void refuse(std::string_view cause) {
  throw InputError(
      "--format hf cannot express the model's SentencePiece tokenizer, since {}. Use --format fairseq, or add "
      "--no-tokenizer for the weights and the config alone.",
      cause);
}

// Keeps a unigram model from finding a control symbol in the text.
constexpr float kNeverChosen = -1e4;

struct Piece {
  std::string text;
  float score = kNeverChosen;
  uint64_t type = kControl;
};

std::vector<Piece> read_pieces(const Message& model) {
  std::vector<Piece> pieces;
  for (const std::string_view bytes : model.parts(kPieces)) {
    const Message message(bytes);
    Piece& piece =
        pieces.emplace_back(Piece{.text = std::string(message.part(kText)), .type = message.number(kType, kNormal)});
    if (piece.type == kUserDefined || piece.type == kUnused) refuse("it has user-defined or unused symbols");
    if (piece.type != kNormal) continue;
    piece.score = message.real(kScore);
    if (!std::isfinite(piece.score)) refuse("it is damaged");
  }
  return pieces;
}

// In the order of the dictionary's ids.
std::vector<Piece> renumbered(const std::vector<Piece>& pieces, const Dictionary& dictionary) {
  std::vector<Piece> result;
  for (int32_t id = 0; id < dictionary.vocabulary().size; ++id)
    result.push_back({std::string(dictionary.symbol_of(id))});
  result[Dictionary::kUnknown].type = kUnknown;
  for (const Piece& piece : pieces) {
    if (piece.type != kNormal && piece.type != kByte) continue;
    const int32_t id = dictionary.id_of(piece.text);
    if (id == Dictionary::kUnknown) refuse(fmt::format("its dictionary lacks the piece '{}'", piece.text));
    result[id] = piece;
  }
  return result;
}

// SentencePiece joins any two neighbours that make a piece, the piece with the highest score first.
Json merges_of(std::vector<Piece> pieces) {
  std::erase_if(pieces, [](const Piece& piece) { return piece.type != kNormal; });
  std::ranges::sort(pieces, {},
                    [](const Piece& piece) { return std::pair(-piece.score, std::string_view(piece.text)); });
  StringTable known;
  for (const Piece& piece : pieces) known.insert(piece.text);
  Json merges = Json::array();
  for (const Piece& piece : pieces) {
    for (size_t at = piece.text.size() - 1; at > 0; --at) {
      const std::string left = piece.text.substr(0, at);
      const std::string right = piece.text.substr(at);
      if (known.find(left) != StringTable::kAbsent && known.find(right) != StringTable::kAbsent)
        merges.push_back(Json::array({left, right}));
    }
  }
  return merges;
}

Json model_of(const std::vector<Piece>& pieces, const Message& trainer) {
  const auto unk = std::ranges::find(pieces, uint64_t{kUnknown}, &Piece::type);
  const uint64_t type = trainer.number(kModelType, kUnigram);
  if (unk == pieces.end() || (type != kUnigram && type != kBpe)) refuse("it is neither a BPE nor a unigram model");
  Json model{{"type", type == kBpe ? "BPE" : "Unigram"}, {"byte_fallback", trainer.number(kByteFallback, 0) != 0}};
  if (type == kUnigram) {
    for (const Piece& piece : pieces) model["vocab"].push_back(Json::array({piece.text, piece.score}));
    model["unk_id"] = unk - pieces.begin();
    return model;
  }
  for (size_t id = 0; id < pieces.size(); ++id) model["vocab"][pieces[id].text] = id;
  model.update({{"merges", merges_of(pieces)}, {"unk_token", unk->text}, {"fuse_unk", true}});
  return model;
}

std::string to_base64(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    uint32_t bits = 0;
    for (size_t i = at; i < at + 3; ++i)
      bits = bits << 8 | (i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0);
    for (size_t i = 0; i < 4; ++i) text += at + i <= bytes.size() ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

Json replace(const char* kind, const std::string& pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

// A pattern for each place before a mark or jamo that continues no character's canonical decomposition.
std::string places_that_do_not_compose() {
  constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::map<int32_t, std::set<int32_t>> predecessors;
  for (int32_t code = 0; code < 0x20000; ++code) {
    std::array<int32_t, 4> parts{};
    int boundary = 0;
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, &boundary);
    if (count < 2 || count > std::ssize(parts)) continue;
    std::array composed = parts;
    if (utf8proc_normalize_utf32(composed.data(), count, kCompose) > 1) continue;
    for (int64_t i = 1; i < count; ++i) predecessors[parts[i]].insert(parts[i - 1]);
  }
  std::vector<std::string> pairs;
  pairs.reserve(predecessors.size());
  for (const auto& [mark, before] : predecessors)
    pairs.push_back(fmt::format(R"((?<=[\x{{{:X}}}])\x{{{:X}}})", fmt::join(before, R"(}\x{)"), mark));
  return fmt::format(R"((?<=.)(?=[\p{{M}}\x{{1161}}-\x{{11C2}}])(?!{}))", fmt::join(pairs, "|"));
}

// The tokenizers library looks up short graphemes whole: it drops a mark behind a character that the table replaces,
// and cannot compose jamo or several marks. So a control character, which the table removes, keeps each mark apart, and
// NFC composes. A noncharacter stops it where SentencePiece would leave the marks as they are.
Json nmt_nfkc_steps(const Json& table) {
  return {replace("Regex", R"((?<=.)(?=[\p{M}\x{200C}\x{200D}\x{FF9E}\x{FF9F}\x{0E33}\x{0EB3}]))", "\x01"),
          table,
          replace("Regex", places_that_do_not_compose(), "\uFDD0"),
          {{"type", "NFC"}},
          replace("String", "\uFDD0", "")};
}

Json normalizer_of(const Message& spec) {
  Json steps = Json::array();
  if (!spec.part(kCharsmap).empty()) {
    const Json table{{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(spec.part(kCharsmap))}};
    if (spec.part(kName).starts_with("nmt_nfkc")) {
      steps = nmt_nfkc_steps(table);
    } else {
      if (spec.part(kName).starts_with("nfkc")) steps.push_back({{"type", "NFC"}});
      steps.push_back(table);
    }
  }
  if (spec.number(kRemovesSpaces, 1) != 0) {
    steps.push_back(replace("Regex", " {2,}", " "));
    steps.push_back(replace("Regex", R"(\A | \z)", ""));
  }
  if (spec.number(kAddsPrefix, 1) != 0) steps.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
  steps.push_back(replace("String", " ", "▁"));
  return {{"type", "Sequence"}, {"normalizers", steps}};
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string vocab_of(const TokenizerSpec& spec) {
  const Dictionary dictionary = dictionary_in(spec);
  Json ids;
  for (int32_t id = 0; id < dictionary.vocabulary().size; ++id) ids[std::string(dictionary.symbol_of(id))] = id;
  return dump(ids);
}

}  // namespace

TokenizerJson sentencepiece_as_tokenizer_json(const TokenizerSpec& spec) {
  const Vocabulary vocabulary = make_tokenizer(spec)->vocabulary();
  const Message model(spec.files.at(kSentencePieceRole));
  const Message trainer(model.part(kTrainerSpec));
  const Message normalizer(model.part(kNormalizerSpec));
  if (trainer.number(kSpaceIsSuffix, 0) != 0 || normalizer.number(kEscapesSpaces, 1) == 0)
    refuse("its pieces do not begin with their spaces");
  std::vector<Piece> pieces = read_pieces(model);
  if (spec.files.contains(kDictionaryRole)) pieces = renumbered(pieces, dictionary_in(spec));
  if (vocabulary.eos_id == std::ssize(pieces)) pieces.push_back({"<|endoftext|>"});

  const std::string eos = pieces.at(vocabulary.eos_id).text;
  const Json added{{"id", vocabulary.eos_id}, {"content", eos},  {"single_word", false}, {"lstrip", false},
                   {"rstrip", false},         {"special", true}, {"normalized", false}};
  Json decoders{replace("String", "▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (normalizer.number(kAddsPrefix, 1) != 0)
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return {dump({{"version", "1.0"},
                {"added_tokens", Json::array({added})},
                {"normalizer", normalizer_of(normalizer)},
                {"model", model_of(pieces, trainer)},
                {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}}}),
          eos};
}

std::map<std::string, std::string> marian_tokenizer_files(const TokenizerSpec& source, const TokenizerSpec& target,
                                                          int64_t max_length) {
  make_tokenizer(source);  // which checks its files
  make_tokenizer(target);
  std::map<std::string, std::string> files{{kSourceSpmFile, source.files.at(kSentencePieceRole)},
                                           {kTargetSpmFile, target.files.at(kSentencePieceRole)},
                                           {kVocabFile, vocab_of(source)}};
  if (std::string own = vocab_of(target); own != files[kVocabFile]) files[kTargetVocabFile] = std::move(own);
  const Json settings{{"tokenizer_class", "MarianTokenizer"},
                      {"separate_vocabs", files.contains(kTargetVocabFile)},
                      {"model_max_length", max_length},
                      {"clean_up_tokenization_spaces", false}};
  files[kTokenizerConfigRole] = settings.dump(2) + "\n";
  return files;
}

}  // namespace weft
