#include "tokenize/hf_tokenizer.hpp"

#include <map>
#include <numeric>

#include "tokenize/gpt2_split.hpp"
#include "tokenize/hf_listing.hpp"
#include "tokenize/llama_split.hpp"
#include "tokenize/token_finder.hpp"

namespace weft {
namespace {

int32_t id_of_eos(const HfDescription& description, const std::string& eos_token, const std::string& name) {
  const int32_t id = description.id_of(eos_token);
  if (id != StringTable::kAbsent) return id;
  throw InputError("{} has no token '{}' to end a text with. Name one with --eos-token.", name, eos_token);
}

class HfTokenizer final : public Tokenizer {
 public:
  HfTokenizer(HfDescription description, int32_t eos_id)
      : description_(std::move(description)), eos_id_(eos_id), pieces_(description_.pre_tokenizers.size()) {
    for (const HfDescription::AddedToken& token : description_.added) {
      bool is_start = false;
      const std::string text(token.normalized ? normalize(token.text, is_start) : token.text);
      (token.normalized ? normalized_ : raw_).add(text, token.id, token.flags);
      added_text_[token.id] = text;
    }
  }

  Vocabulary vocabulary() const override { return {.size = description_.size, .eos_id = eos_id_}; }

  void encode(std::string_view text, std::vector<int32_t>& ids) override {
    raw_.scan(text, ids, [&](std::string_view rest) {
      bool is_start = rest.data() == text.data();
      const std::string_view normal = normalize(rest, is_start);
      normalized_.scan(normal, ids, [&](std::string_view plain) {
        pre_tokenize(0, plain, is_start && plain.data() == normal.data(), ids);
      });
    });
  }

  std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    std::vector<std::string> tokens;
    for (const int32_t id : ids) {
      if (id == eos_id_) {
        text += join(std::exchange(tokens, {})) + "\n";
      } else if (id >= 0 && id < description_.size) {  // a model may have more ids than its tokenizer
        tokens.push_back(text_of(id));
      }
    }
    return text + join(std::move(tokens));
  }

 private:
  std::string text_of(int32_t id) const {
    if (const auto added = added_text_.find(id); added != added_text_.end()) return added->second;
    return description_.is_byte_level ? std::get<BytePairs>(description_.model).bytes_of(id)
                                      : std::string(description_.symbols()[id]);
  }

  std::string join(std::vector<std::string> tokens) const {
    const auto bytes = [&] {
      return std::transform_reduce(tokens.begin(), tokens.end(), tokens.size(), std::plus<>(), std::ranges::size);
    };
    const size_t most_bytes = most_bytes_from(bytes());
    for (const Detokenizer& decoder : description_.decoders) {
      decoder(tokens);
      if (bytes() > most_bytes) throw InputError("the decoder of tokenizer.json multiplies the text. Mend it.");
    }
    std::string text;
    for (const std::string& token : tokens) text += token;
    return text;
  }

  // Valid until the next call.
  std::string_view normalize(std::string_view text, bool& is_start) {
    const size_t most_bytes = most_bytes_from(text.size());
    for (size_t step = 0; const Normalizer& normalizer : description_.normalizers) {
      Rewritten& out = rewritten_[step++ % 2];
      out.text.clear();
      out.most_bytes = most_bytes;
      out.keeps_start = true;
      normalizer(text, out);
      is_start = is_start && out.keeps_start;
      text = out.text;
    }
    return text;
  }

  void pre_tokenize(size_t step, std::string_view text, bool is_start, std::vector<int32_t>& ids) {
    if (step == pieces_.size()) return apply_model(text, ids);
    std::vector<std::string_view>& pieces = pieces_[step];
    pieces.clear();
    description_.pre_tokenizers[step](text, is_start, pieces);
    for (const std::string_view piece : pieces)
      pre_tokenize(step + 1, piece, is_start && piece.data() == text.data(), ids);
  }

  void apply_model(std::string_view text, std::vector<int32_t>& ids) {
    auto* pairs = std::get_if<BytePairs>(&description_.model);
    if (pairs == nullptr) return std::get<Unigram>(description_.model).encode(text, ids);
    if (!description_.is_byte_level) return pairs->encode_words(text, ids);
    if (description_.splitter == HfDescription::Splitter::none) return pairs->encode(text, ids);
    const auto split_with = [&](const auto& splitter) {
      for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
        end = splitter.end_of_piece(text, begin);
        pairs->encode({text.data() + begin, end - begin}, ids);
      }
    };
    return description_.splitter == HfDescription::Splitter::gpt2 ? split_with(gpt2_) : split_with(llama_);
  }

  HfDescription description_;
  int32_t eos_id_;
  TokenFinder raw_;
  TokenFinder normalized_;
  std::map<int32_t, std::string> added_text_;
  std::array<Rewritten, 2> rewritten_;
  std::vector<std::vector<std::string_view>> pieces_;  // of each pre-tokenizer
  gpt2::Splitter gpt2_;
  llama::Splitter llama_;
};

}  // namespace

TokenizerSpec read_hf_tokenizer(const Path& tokenizer_json, const std::string& eos_token) {
  std::string text = read_text_file(tokenizer_json);
  TokenizerSpec files;
  read_hf_settings_files(tokenizer_json.parent_path(), files);
  const HfSettings settings = hf_settings_of(files, tokenizer_json.parent_path());
  add_listed_tokens(text, settings, tokenizer_json.string());
  const std::string eos =
      checked_hf_eos_token(describe_hf_tokenizer(text, tokenizer_json.string()), settings, tokenizer_json, eos_token);
  return {.kind = "hf", .files = {{kTokenizerJsonRole, text}, {kEosTokenRole, eos}}};
}

std::string checked_hf_eos_token(const HfDescription& description, const HfSettings& settings,
                                 const Path& tokenizer_json, const std::string& eos_token) {
  check_hf_settings(settings, description);
  std::string eos = eos_token.empty() ? settings.eos_token : eos_token;
  if (eos.empty()) eos = find_hf_eos_token(tokenizer_json.parent_path(), description);
  if (eos.empty()) {
    throw InputError(
        "no tokenizer_config.json or config.json beside {} says which token ends a text. Copy one there, or name the "
        "token with --eos-token.",
        tokenizer_json.string());
  }
  id_of_eos(description, eos, tokenizer_json.string());
  return eos;
}

std::unique_ptr<Tokenizer> make_hf_tokenizer(std::string_view tokenizer_json, const std::string& eos_token,
                                             const std::string& name) {
  HfDescription description = describe_hf_tokenizer(tokenizer_json, name);
  const int32_t eos_id = id_of_eos(description, eos_token, name);
  return make_hf_tokenizer(std::move(description), eos_id);
}

std::unique_ptr<Tokenizer> make_hf_tokenizer(HfDescription description, int32_t eos_id) {
  return std::make_unique<HfTokenizer>(std::move(description), eos_id);
}

// Both end a piece where a word or a number ends. Only those of these places are taken that seldom lie inside an
// added token: before white space, and before the commas and the full stop of scripts that have no spaces.
bool can_cut_for_hf(char32_t before, char32_t after) {
  using enum unicode::Category;
  const unicode::Category left = unicode::category_of(before);
  if (left != letter && left != number) return false;
  return unicode::category_of(after) == space || after == U'、' || after == U'。' || after == U'，';
}

}  // namespace weft
