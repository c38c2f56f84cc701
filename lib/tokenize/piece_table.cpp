#include "tokenize/piece_table.hpp"

#include "core/folder.hpp"
#include "core/text.hpp"
#include "tokenize/hf_settings.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/json_node.hpp"
#include "tokenize/language_codes.hpp"
#include "tokenize/sentencepiece.hpp"
#include "tokenize/special_tokens.hpp"
#include "tokenize/white_space.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

class PieceTable final : public Tokenizer {
 public:
  PieceTable(const NamedText& model, const NamedText& table) : cut_(sentencepiece_cutter(model.text, model.name)) {
    const Json json = parse_object(table.text, table.name);
    const JsonNode root(json, table.name);
    const Json& ids = root["ids"].json();
    root["ids"].require(ids.is_object(), "an object of pieces and ids");
    for (const auto& [piece, id] : ids.items()) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() >= 2 * ids.size()) {
        throw InputError("{}: the id of '{}' is not among those of {} pieces. Copy the file again.", table.name, piece,
                         ids.size());
      }
      id_of_piece_.push_back(id.get<int32_t>());
      if (id_of_piece_.back() >= std::ssize(piece_of_id_)) piece_of_id_.resize(id_of_piece_.back() + 1, -1);
      piece_of_id_[id_of_piece_.back()] = pieces_.insert(piece);
    }
    const auto id_of = [&](const JsonNode& token) {
      const int32_t number = pieces_.find(token.text(limits::kAddedTokenBytes));
      if (number != StringTable::kAbsent) return id_of_piece_[number];
      throw InputError("{} has no token '{}'. Copy the tokenizer's files again.", table.name, token.text());
    };
    unk_id_ = id_of(root["unk_token"]);
    eos_id_ = id_of(root["eos_token"]);
    for (const JsonNode& token : root["added"].items()) {
      finder_.add(token["content"].text(), id_of(token["content"]),
                  {token["lstrip"].is_on(), token["rstrip"].is_on(), token["single_word"].is_on()});
    }
    has_language_prefix_ = root["language_prefix"].is_on();
  }

  Vocabulary vocabulary() const override { return {.size = std::ssize(piece_of_id_), .eos_id = eos_id_}; }

  void encode(std::string_view text, std::vector<int32_t>& ids) override {
    const auto append = [&](std::string_view piece) {
      const int32_t number = pieces_.find(piece);
      ids.push_back(number == StringTable::kAbsent ? unk_id_ : id_of_piece_[number]);
    };
    finder_.scan(text, ids, [&](std::string_view plain) {
      const size_t end = has_language_prefix_ && plain.starts_with(">>") ? plain.find("<<") : std::string_view::npos;
      if (end != std::string_view::npos) {
        append(plain.substr(0, end + 2));
        plain.remove_prefix(end + 2);
      }
      cut_(plain, cut_pieces_);
      for (const std::string& piece : cut_pieces_) append(piece);
    });
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      for (std::string_view piece = id == eos_id_ ? "\n" : piece_of(id); !piece.empty();) {
        const bool is_space = piece.starts_with(kWordStart);
        if (!is_space || (!text.empty() && text.back() != '\n')) text += is_space ? ' ' : piece[0];
        piece.remove_prefix(is_space ? kWordStart.size() : 1);
      }
    }
    return text;
  }

  std::string symbols(std::span<const int32_t> ids) const override {
    std::string line;
    for (const int32_t id : ids) {
      if (id != eos_id_ && !piece_of(id).empty()) line.append(line.empty() ? "" : " ").append(piece_of(id));
    }
    return line;
  }

 private:
  std::string_view piece_of(int32_t id) const {
    return id >= 0 && id < std::ssize(piece_of_id_) && piece_of_id_[id] >= 0 ? pieces_[piece_of_id_[id]] : "";
  }

  SentencePieceCutter cut_;
  StringTable pieces_;
  std::vector<int32_t> id_of_piece_;
  std::vector<int32_t> piece_of_id_;  // -1 where the table has a gap
  TokenFinder finder_;
  int32_t unk_id_ = 0;
  int32_t eos_id_ = 0;
  bool has_language_prefix_ = false;
  std::vector<std::string> cut_pieces_;
};

Json object_in(const TokenizerSpec& spec, const Path& folder, const char* role) {
  return spec.files.contains(role) ? parse_object(spec.files.at(role), (folder / role).string()) : Json::object();
}

// fairseq's dictionary has its four symbols in place of the model's first three.
Json fairseq_ids(const std::vector<std::string>& pieces) {
  Json ids{{"<s>", 0}, {"<pad>", 1}, {"</s>", 2}, {"<unk>", 3}};
  for (size_t id = 3; id < pieces.size(); ++id) ids[pieces[id]] = id + 1;
  return ids;
}

// The tokens that transformers' class for the folder numbers after the table's.
std::vector<std::string> further_tokens(const TokenizerSpec& spec, const Path& folder, Json& settings) {
  if (spec.files.contains(kVocabFile)) {
    std::vector<std::string> codes = split(settings["language_codes"] == "wmt21" ? kWmt21Codes : kM2m100Codes, ' ');
    for (std::string& code : codes) code = fmt::format("__{}__", code);
    return codes;
  }
  Json config = object_in(spec, folder, kHfConfig);
  Json name = settings["tokenizer_class"].is_string() ? settings["tokenizer_class"] : config["tokenizer_class"];
  if (name.is_null() && config["model_type"] == "mbart") name = "MBartTokenizer";
  const auto is = [&](const std::string& kind) { return name == kind || name == kind + "Fast"; };
  if (is("MBartTokenizer")) return split(fmt::format("{} <mask>", kMbartCodes), ' ');
  if (is("MBart50Tokenizer")) return split(fmt::format("{} {} <mask>", kMbartCodes, kFurtherMbart50Codes), ' ');
  if (is("NllbTokenizer")) return split(fmt::format("{} <mask>", kNllbCodes), ' ');
  throw InputError(
      "{}: tokenizer_class is {}, but Weft knows the ids of {} only for mBART, NLLB, and M2M100 with its vocab.json. "
      "Load the tokenizer in transformers, and save it again.",
      (folder / kTokenizerConfigRole).string(), name.dump().substr(0, 200), kFairseqSpmFile);
}

}  // namespace

bool read_piece_table_files(const Path& folder, TokenizerSpec& spec) {
  if (!is_present(folder / kSourceSpmFile) && !is_present(folder / kFairseqSpmFile)) return false;
  if (is_present(folder / kTokenizerJsonRole) && !is_present(folder / kVocabFile)) return false;
  for (const char* name : kPieceTableFiles) {
    if (!is_present(folder / name)) continue;
    spec.files[name] =
        std::string_view(name).ends_with(".json") ? read_text_file(folder / name) : read_file(folder / name);
  }
  return true;
}

bool has_piece_table_files(const TokenizerSpec& spec) {
  return spec.files.contains(kSourceSpmFile) || spec.files.contains(kFairseqSpmFile);
}

void use_piece_table(TokenizerSpec& spec, const Path& folder, bool is_target, const std::string& eos_token) {
  const HfSettings settings = hf_settings_of(spec, folder);
  settings.check(true);
  Json config = object_in(spec, folder, kTokenizerConfigRole);
  if (!config["sp_model_kwargs"].empty()) {
    throw InputError("{}: sp_model_kwargs is set, which Weft cannot honour. Remove it.", settings.file);
  }
  const bool is_marian = spec.files.contains(kSourceSpmFile);
  const char* model = is_marian ? (is_target ? kTargetSpmFile : kSourceSpmFile) : kFairseqSpmFile;
  const char* vocab = is_marian && is_target && config["separate_vocabs"] == true ? kTargetVocabFile : kVocabFile;
  for (const char* name : {model, vocab}) {
    if (is_marian && !spec.files.contains(name))
      throw InputError("{} is missing. Download it too.", (folder / name).string());
  }
  const std::string model_name = (folder / model).string();
  Json ids = spec.files.contains(vocab) ? object_in(spec, folder, vocab)
                                        : fairseq_ids(sentencepiece_pieces(spec.files.at(model), model_name));

  std::vector<HfSettings::Token> tokens = settings.tokens;
  if (!is_marian) {
    tokens.push_back({"<s>"});
    for (const std::string& token : further_tokens(spec, folder, config)) {
      ids.emplace(token, ids.size());
      tokens.push_back({token});
    }
  }
  for (const char* usual : {"<unk>", "</s>", "<pad>"}) {
    if (ids.contains(usual)) tokens.push_back({usual});
  }
  Json added = Json::array();
  for (const HfSettings::Token& token : tokens) {
    ids.emplace(token.text, token.id.value_or(std::ssize(ids)));
    if (token.id && ids[token.text] != *token.id) {
      throw InputError("{} gives '{}' the id {}, but the tokenizer gives it {}. Copy its files again.", token.origin,
                       token.text, *token.id, ids[token.text].dump());
    }
    const TokenFlags flags = token.flags.value_or(TokenFlags{});
    added.push_back({{"content", token.text},
                     {"lstrip", flags.lstrip},
                     {"rstrip", flags.rstrip},
                     {"single_word", flags.single_word}});
  }
  const Json& unk = config["unk_token"].is_object() ? config["unk_token"]["content"] : config["unk_token"];
  const Json table{
      {"ids", std::move(ids)},
      {"added", added},
      {"unk_token", unk.is_null() ? Json("<unk>") : unk},
      {"eos_token", eos_token.empty() ? (settings.eos_token.empty() ? "</s>" : settings.eos_token) : eos_token},
      {"language_prefix", is_marian}};
  spec.kind = kPieceTableKind;
  spec.files[kSentencePieceRole] = spec.files.at(model);
  spec.files[kIdTableRole] = table.dump(-1, ' ', false, Json::error_handler_t::replace);
  make_piece_table({model_name, spec.files.at(model)},  // which checks both
                   {spec.files.contains(vocab) ? (folder / vocab).string() : model_name, spec.files.at(kIdTableRole)});
}

std::unique_ptr<Tokenizer> make_piece_table(const NamedText& model, const NamedText& table) {
  return std::make_unique<PieceTable>(model, table);
}

}  // namespace weft
