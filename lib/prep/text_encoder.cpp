#include "prep/text_encoder.hpp"

#include <algorithm>
#include <atomic>
#include <functional>

#include "core/folder.hpp"
#include "core/unicode.hpp"
#include "prep/chat_prep.hpp"
#include "prep/destination.hpp"
#include "tokenize/gpt2_split.hpp"
#include "tokenize/hf_tokenizer.hpp"
#include "tokenize/piece_table.hpp"

namespace weft {
namespace {

constexpr int64_t kEndBytes = sizeof(int64_t);

bool can_cut_words(char32_t before, char32_t after) {
  return unicode::is_space(before) || unicode::is_space(after);
}

// Their files may ask for anything, so no rule says where text may be cut.
bool tries_cuts(const std::string& kind) {
  return kind == "hf" || kind == kPieceTableKind;
}

// Appends the ids of text that goes on after a cut. A word is put before it, to take what a text's start gets, such as
// a space.
void encode_rest(Tokenizer& tokenizer, std::string_view text, std::vector<int32_t>& ids) {
  const auto first = std::ssize(ids);
  tokenizer.encode("a", ids);
  const auto end_of_word = std::ssize(ids);
  ids.resize(first);
  tokenizer.encode(std::string("a").append(text), ids);
  ids.erase(ids.begin() + first, ids.begin() + std::min(end_of_word, std::ssize(ids)));
}

bool cut_keeps_ids(Tokenizer& tokenizer, std::string_view before, std::string_view after) {
  std::vector<int32_t> whole;
  std::vector<int32_t> parts;
  tokenizer.encode(std::string(before).append(after), whole);
  tokenizer.encode(before, parts);
  encode_rest(tokenizer, after, parts);
  return whole == parts;
}

uint64_t hash_of(std::span<const std::byte> bytes, uint64_t seed) {
  return hash_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, seed);
}

void append(TextEncoder::Result& total, const TextEncoder::Result& next) {
  total.summary.append(next.summary);
  total.unknown += next.unknown;
  total.empty_lines += next.empty_lines;
  total.cut_runs += next.cut_runs;
  total.conversations += next.conversations;
  total.scored += next.scored;
  total.longest = std::max(total.longest, next.longest);
  total.omissions.add(next.omissions);
}

}  // namespace

TextRules text_rules(const std::string& kind, bool lines) {
  if (kind == "none") return {.can_cut = can_cut_words, .lines = lines};
  TextRules rules{.lines = lines, .drop_byte_order_mark = lines};
  if (kind == "gpt2") rules.can_cut = gpt2::can_cut;
  if (tries_cuts(kind)) rules.can_cut = can_cut_for_hf;
  if (kind == "sentencepiece") rules.can_cut = never_cut;
  return rules;
}

struct alignas(64) TextEncoder::Worker {
  std::unique_ptr<Tokenizer> tokenizer;
  std::unique_ptr<ChatEncoder> chat;
  std::vector<int32_t> ids;
  std::vector<std::byte> stored_ids;
  std::vector<int64_t> ends;    // of documents, from the chunk's first token
  std::vector<uint8_t> scored;  // empty but for conversations

  // As they lie in the spool.
  std::array<std::span<std::byte>, 3> arrays() {
    return {stored_ids, std::as_writable_bytes(std::span(ends)), std::as_writable_bytes(std::span(scored))};
  }

  int64_t bytes() const { return std::ssize(stored_ids) + std::ssize(ends) * kEndBytes + std::ssize(scored); }

  uint64_t checksum() {
    uint64_t sum = 0;
    for (const std::span<std::byte> array : arrays()) sum = hash_of(array, sum);
    return sum;
  }
};

// A chunk in the spool.
struct TextEncoder::Encoded {
  Result result;
  int64_t spool_offset = 0;
  uint64_t checksum = 0;
  int64_t first_token = 0;
  int64_t first_document = 0;
};

TextEncoder::TextEncoder(const ChunkPool& pool, TokenizerSpec spec, bool strips_lines, const std::string& language,
                         const char* language_flag)
    : pool_(pool), spec_(std::move(spec)), strips_lines_(strips_lines), workers_(pool.workers()) {
  pool_.world().together([&] {
    workers_[0].tokenizer = make_tokenizer(spec_);
    frame_ = {spec_, *workers_[0].tokenizer, language, language_flag};
  });
  vocabulary_ = frame_.vocabulary;
}

TextEncoder::~TextEncoder() = default;

TextEncoder::Result TextEncoder::encode_conversations(Worker& worker, const TextSource& source, int64_t index,
                                                      const Chunk& chunk) const {
  if (!worker.chat) worker.chat = std::make_unique<ChatEncoder>(spec_, chat_);
  worker.ids.clear();
  worker.ends.clear();
  worker.scored.clear();
  Result result;
  for_each_conversation(source, index, chunk, [&](std::string_view line) {
    ++result.conversations;
    for (const ChatSample& sample : worker.chat->samples(line, result.omissions)) {
      worker.ids.insert(worker.ids.end(), sample.ids.begin(), sample.ids.end());
      worker.scored.insert(worker.scored.end(), sample.scored.begin(), sample.scored.end());
      worker.ends.push_back(std::ssize(worker.ids));
      result.summary.digest.add_tokens(sample.ids);
      result.summary.digest.add_tokens(std::vector<int32_t>(sample.scored.begin(), sample.scored.end()));
      result.summary.digest.end_document();
      result.longest = std::max(result.longest, std::ssize(sample.ids));
    }
    return true;
  });
  result.summary.tokens = std::ssize(worker.ids);
  result.summary.documents = std::ssize(worker.ends);
  result.scored = std::ranges::count(worker.scored, 1);
  return result;
}

Tokenizer& TextEncoder::tokenizer_of(Worker& worker) const {
  if (!worker.tokenizer) worker.tokenizer = make_tokenizer(spec_);
  return *worker.tokenizer;
}

TextEncoder::Result TextEncoder::encode(Worker& worker, const TextSource& source, const Chunk& chunk) const {
  Tokenizer& tokenizer = tokenizer_of(worker);
  bool goes_on = tries_cuts(spec_.kind) && chunk.starts_at_cut;
  std::vector<int32_t>& ids = worker.ids;
  ids.clear();
  worker.ends.clear();
  token_file::Digest digest;
  const auto add = [&](std::string_view text, bool ends_document, bool starts_line = false) {
    const size_t first = ids.size();
    if (starts_line) ids.insert(ids.end(), frame_.before.begin(), frame_.before.end());
    if (std::exchange(goes_on, false)) {
      encode_rest(tokenizer, text, ids);
    } else {
      tokenizer.encode(text, ids);
    }
    frame_.check_ids(std::span(ids).subspan(first), tokenizer);
    if (ends_document) ids.insert(ids.end(), frame_.after.begin(), frame_.after.end());
    digest.add_tokens(std::span(ids).subspan(first));
    if (!ends_document) return;
    digest.end_document();
    worker.ends.push_back(std::ssize(ids));
  };

  std::string_view text = chunk.text;
  if (source.rules().json_key) {
    size_t begin = 0;
    for (const size_t end : chunk.document_ends) {
      add(text.substr(begin, end - begin), true);
      begin = end + 1;
    }
    text = {};
  } else if (!source.rules().lines) {
    add(std::exchange(text, {}), chunk.ends_file);
  }
  int64_t empty_lines = 0;
  // No chunk ends inside a line's leading or trailing space.
  for (bool starts_line = chunk.starts_line; !text.empty(); starts_line = true) {
    const size_t end = text.find('\n');
    const bool ends_line = end != std::string_view::npos;
    std::string_view line = text.substr(0, end);
    text.remove_prefix(line.size() + (ends_line ? 1 : 0));
    if (strips_lines_ && starts_line) line = unicode::strip_left(line);
    if (strips_lines_ && ends_line) line = unicode::strip_right(line);
    if (line.empty() && starts_line && ends_line) ++empty_lines;
    add(line, ends_line, starts_line);
  }

  return {.summary = {.tokens = std::ssize(ids), .documents = std::ssize(worker.ends), .digest = digest},
          .unknown = vocabulary_.unk_id() < 0 ? 0 : std::ranges::count(ids, vocabulary_.unk_id()),
          .empty_lines = empty_lines,
          .cut_runs = chunk.ends_inside_run ? 1 : 0};
}

void TextEncoder::encode_all(const TextSource& source, const std::string& label,
                             const std::function<void(int worker, int64_t index, const Result& result)>& use) {
  const bool is_chat = source.rules().conversations;
  const auto visit = [&](int number, int64_t index, const Chunk& chunk) {
    Worker& worker = workers_[number];
    use(number, index, is_chat ? encode_conversations(worker, source, index, chunk) : encode(worker, source, chunk));
  };
  source.for_each(pool_, label, visit, [&](int number) -> CutTrial {
    if (is_chat || !tries_cuts(spec_.kind)) return {};
    return [this, number](std::string_view before, std::string_view after) {
      return cut_keeps_ids(tokenizer_of(workers_[number]), before, after);
    };
  });
}

WordCounts TextEncoder::count_symbols(const TextSource& source) {
  std::vector<std::vector<int64_t>> counts(workers_.size(), std::vector<int64_t>(vocabulary_.size));
  encode_all(source, "counting tokens", [&](int number, int64_t /*index*/, const Result& /*result*/) {
    for (const int32_t id : workers_[number].ids) ++counts[number][id];
  });
  for (; counts.size() > 1; counts.pop_back()) {
    std::ranges::transform(counts[0], counts.back(), counts[0].begin(), std::plus<>());
  }
  pool_.world().all().all_reduce(counts[0], Communicator::Op::sum);
  WordCounts counted;
  for (int32_t id = 0; pool_.world().is_root() && id < vocabulary_.size; ++id) {
    const std::string symbol = workers_[0].tokenizer->symbols({&id, 1});
    if (!symbol.empty() && symbol.find('\n') == std::string::npos) counted.add(symbol, counts[0][id]);
  }
  return counted;
}

TextEncoder::Result TextEncoder::spool(const TextSource& source, const Path& path, const std::string& label) {
  const World& world = pool_.world();
  const Range share = pool_.share(source);
  world.together([&] {
    spool_.emplace(fmt::format("{}.{}", path.string(), world.rank()), File::Mode::create);
    remove_file(spool_->path());
  });

  spooled_.assign(share.size(), {});
  std::atomic<int64_t> spool_bytes = 0;
  encode_all(source, "encoding " + label, [&](int number, int64_t index, const Result& result) {
    Worker& worker = workers_[number];
    Encoded& chunk = spooled_[index - share.begin];
    chunk.result = result;
    token_file::narrow(vocabulary_, worker.ids, worker.stored_ids);
    chunk.checksum = worker.checksum();
    chunk.spool_offset = spool_bytes.fetch_add(worker.bytes());
    for (int64_t at = chunk.spool_offset; const std::span<std::byte> array : worker.arrays())
      spool_->write_at(std::exchange(at, at + std::ssize(array)), array);
  });

  Result mine;
  for (const Encoded& chunk : spooled_) append(mine, chunk.result);
  Result total;
  Result before;
  const std::vector<Result> by_rank = world.all().all_gather(mine);
  for (int rank = 0; rank < world.size(); ++rank) {
    if (rank == world.rank()) before = total;
    append(total, by_rank[rank]);
  }
  for (Encoded& chunk : spooled_) {
    chunk.first_token = before.summary.tokens;
    chunk.first_document = before.summary.documents;
    append(before, chunk.result);
  }
  return total;
}

void TextEncoder::write(const TextSource& source, token_file::Writer& file, size_t stream, const std::string& label) {
  if (!spool_) throw Error("{} was to be written before it was encoded", label);
  const File spool = std::move(*spool_);
  spool_.reset();
  const int64_t first_chunk = pool_.share(source).begin;
  const int64_t width = token_file::id_bytes(vocabulary_);
  pool_.run(source, "writing " + label, [&](int number, int64_t index) {
    Worker& worker = workers_[number];
    const Encoded& chunk = spooled_[index - first_chunk];
    worker.stored_ids.resize(chunk.result.summary.tokens * width);
    worker.ends.resize(chunk.result.summary.documents);
    worker.scored.resize(source.rules().conversations ? chunk.result.summary.tokens : 0);
    if (spool.size() < chunk.spool_offset + worker.bytes()) fail_to_read_back(spool.path());
    for (int64_t at = chunk.spool_offset; const std::span<std::byte> array : worker.arrays())
      spool.read_at(std::exchange(at, at + std::ssize(array)), array);
    if (worker.checksum() != chunk.checksum) fail_to_read_back(spool.path());
    for (int64_t& end : worker.ends) end += chunk.first_token;
    file.write_ids(stream, chunk.first_token, worker.stored_ids);
    file.write_ends(stream, chunk.first_document, worker.ends);
    file.write_scored(stream, chunk.first_token, worker.scored);
  });
}

}  // namespace weft
