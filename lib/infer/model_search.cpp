#include "infer/model_search.hpp"

#include "families/config_keys.hpp"
#include "tokenize/json_files.hpp"
#include "tokenize/language_tokens.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

constexpr const char* kCure = "To search by the flags alone, give --no-generation-config";

// Each key that would change the search, with the value that does not.
void refuse_other_searches(const ConfigKeys& keys) {
  const Json neutral{{"do_sample", false},
                     {"repetition_penalty", 1},
                     {"encoder_repetition_penalty", 1},
                     {"encoder_no_repeat_ngram_size", 0},
                     {"num_beam_groups", 1},
                     {"num_return_sequences", 1},
                     {"guidance_scale", 1},
                     {"penalty_alpha", 0},
                     {"token_healing", false},
                     {"begin_suppress_tokens", Json::array()},
                     {"sequence_bias", nullptr},
                     {"exponential_decay_length_penalty", nullptr},
                     {"force_words_ids", nullptr},
                     {"constraints", nullptr},
                     {"dola_layers", nullptr},
                     {"stop_strings", nullptr},
                     {"max_time", nullptr},
                     {"watermarking_config", nullptr}};
  for (const auto& [key, value] : neutral.items()) {
    if (keys.has(key) && keys[key] != value) keys.refuse(key, fmt::format("Weft's search lacks that. {}", kCure));
  }
}

// A bad word is a list of ids.
void read_banned(std::vector<int32_t>& banned, const ConfigKeys& keys, const char* key, const Vocabulary& vocabulary) {
  if (!keys.has(key)) return;
  for (const Json& entry : keys[key]) {
    const Json& id = entry.is_array() && entry.size() == 1 ? entry[0] : entry;
    if (!id.is_number_unsigned() || id >= vocabulary.size || id == vocabulary.eos_id)
      keys.refuse(key, fmt::format("Weft bans only single ids of the model, and not its end token. {}", kCure));
    banned.push_back(id.get<int32_t>());
  }
}

// transformers' lengths count the start token, and the most counts a forced end token too.
void read_lengths(BeamOptions& search, const ConfigKeys& keys) {
  constexpr int64_t kMost = INT32_MAX;
  if (!search.given.contains("min-len")) {
    if (keys.has("min_length")) search.min_len = keys.integer("min_length", 0, 0, kMost) - 1;
    search.min_len = keys.integer("min_new_tokens", std::max<int64_t>(search.min_len, 0), 0, kMost);
  }
  if (keys.has("forced_eos_token_id")) search.at_limit = BeamOptions::AtLimit::free_end;
  if (search.has_given_length || (!keys.has("max_length") && !keys.has("max_new_tokens"))) return;
  const int64_t added = keys.has("max_new_tokens") ? keys.integer("max_new_tokens", 0, 2, kMost)
                                                   : keys.integer("max_length", 0, 3, kMost) - 1;
  search.has_given_length = true;
  if (!keys.has("forced_eos_token_id")) search.at_limit = BeamOptions::AtLimit::cut;
  search.max_len_b = search.at_limit == BeamOptions::AtLimit::cut ? added : added - 1;
}

void read_search(BeamOptions& search, const ConfigKeys& keys, const Vocabulary& vocabulary) {
  refuse_other_searches(keys);
  for (const char* key : {"eos_token_id", "forced_eos_token_id"}) {
    if (keys.has(key) && keys[key] != vocabulary.eos_id && keys[key] != Json::array({vocabulary.eos_id}))
      keys.refuse(key, fmt::format("the model's end token is {}. {}", vocabulary.eos_id, kCure));
  }
  if (!search.given.contains("beam")) search.beam = keys.integer("num_beams", search.beam, 1, 1000);
  if (!search.given.contains("lenpen")) search.lenpen = keys.real("length_penalty", search.lenpen, -100, 100);
  if (!search.given.contains("no-repeat-ngram-size"))
    search.no_repeat_ngram_size = keys.integer("no_repeat_ngram_size", 0, 0, 1000);
  for (const char* key : {"bad_words_ids", "suppress_tokens"}) read_banned(search.banned, keys, key, vocabulary);
  search.renormalizes = keys.flag("renormalize_logits", false);
  read_lengths(search, keys);
  if (keys.has("early_stopping") && keys["early_stopping"] == "never") {
    search.stop = BeamOptions::Stop::when_none_can_win;
  } else {
    search.stop = keys.flag("early_stopping", false) ? BeamOptions::Stop::early : BeamOptions::Stop::when_none_leads;
  }
  if (search.beam == 1) search.stop = BeamOptions::Stop::early;  // transformers' greedy search
}

}  // namespace

BeamOptions search_for_model(BeamOptions flags, const ModelSpec& spec, std::optional<int32_t> start,
                             const TokenizerSpec& target, const std::string& language) {
  BeamOptions search = std::move(flags);
  const Vocabulary& vocabulary = spec.decoder.vocabulary;
  search.start_id = start.value_or(vocabulary.eos_id);
  if (is_pretrained(target)) {
    const char* role = target.files.contains(kHfGenerationConfig) ? kHfGenerationConfig : kHfConfig;
    const std::string file = fmt::format("the model's {}", role);
    const Json json = parse_object(target.files.at(role), file);
    const ConfigKeys keys(json, file);
    const auto id_of = [&](const char* key, int32_t otherwise) {
      return keys.has(key) ? static_cast<int32_t>(keys.integer(key, 0, 0, vocabulary.size - 1)) : otherwise;
    };
    search.start_id = id_of("decoder_start_token_id", search.start_id);
    search.forced_id = id_of("forced_bos_token_id", -1);
    if (!search.no_generation_config) read_search(search, keys, vocabulary);
  }
  search.forced_id = opening_token(target, language, "--target-lang").value_or(search.forced_id);
  if (!target.files.contains(kFrameRole)) return search;
  const SentenceFrame frame(target, *make_tokenizer(target), language, "--target-lang");
  if (frame.language_id && !frame.before.empty()) search.forced_id = *frame.language_id;
  if (frame.language_id && frame.before.empty() && !start) search.start_id = *frame.language_id;
  return search;
}

}  // namespace weft
