#include "data/text_encoder.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "data/dictionary.hpp"
#include "data/gpt2_split.hpp"
#include "data/unicode.hpp"

namespace weft {
namespace {

constexpr int64_t kEndBytes = sizeof(int64_t);

bool can_cut_words(char32_t before, char32_t after) {
  return unicode::is_space(before) || unicode::is_space(after);
}

template <class Stored>
void narrow(std::span<const int32_t> ids, std::vector<std::byte>& bytes) {
  bytes.resize(ids.size() * sizeof(Stored));
  std::byte* out = bytes.data();
  for (const int32_t id : ids) {
    const auto stored = static_cast<Stored>(id);
    std::memcpy(out, &stored, sizeof stored);
    out += sizeof stored;
  }
}

void append(TextEncoder::Result& total, const TextEncoder::Result& next) {
  total.summary.append(next.summary);
  total.unknown += next.unknown;
  total.cut_runs += next.cut_runs;
}

}  // namespace

TextRules text_rules(const std::string& kind, bool lines) {
  if (kind == "none") return {.can_cut = can_cut_words, .lines = lines};
  return {.can_cut = kind == "gpt2" ? gpt2::can_cut : nullptr, .lines = lines, .drop_byte_order_mark = lines};
}

struct alignas(64) TextEncoder::Worker {
  std::unique_ptr<Tokenizer> tokenizer;
  Chunk chunk;
  std::vector<int32_t> ids;
  std::vector<std::byte> stored_ids;
  std::vector<int64_t> ends;  // of documents, from the chunk's first token
};

// A chunk in the spool: its ids, then its ends.
struct TextEncoder::Encoded {
  Result result;
  int64_t spool_offset = 0;
  int64_t first_token = 0;
  int64_t first_document = 0;
};

TextEncoder::TextEncoder(const ChunkPool& pool, TokenizerSpec spec, bool lines)
    : pool_(pool), spec_(std::move(spec)), lines_(lines), workers_(pool.workers()) {
  pool_.world().together([&] { workers_[0].tokenizer = make_tokenizer(spec_); });
  vocabulary_ = workers_[0].tokenizer->vocabulary();
}

TextEncoder::~TextEncoder() = default;

TextEncoder::Encoded TextEncoder::encode(Worker& worker) const {
  if (!worker.tokenizer) worker.tokenizer = make_tokenizer(spec_);
  std::vector<int32_t>& ids = worker.ids;
  ids.clear();
  worker.ends.clear();
  token_file::Digest digest;
  const auto add = [&](std::string_view text, bool ends_document) {
    const size_t first = ids.size();
    worker.tokenizer->encode(text, ids);
    if (ends_document) ids.push_back(vocabulary_.eos_id);
    digest.add_tokens(std::span(ids).subspan(first));
    if (!ends_document) return;
    digest.end_document();
    worker.ends.push_back(std::ssize(ids));
  };

  const bool has_dictionary = spec_.files.contains(kDictionaryRole);
  std::string_view text = worker.chunk.text;
  if (!lines_) add(std::exchange(text, {}), worker.chunk.ends_file);
  // fairseq's recipe for GPT-2 strips each line. No chunk ends inside a line's leading or trailing space.
  for (bool starts_line = worker.chunk.starts_line; !text.empty(); starts_line = true) {
    const size_t end = text.find('\n');
    const bool ends_line = end != std::string_view::npos;
    std::string_view line = text.substr(0, end);
    text.remove_prefix(line.size() + (ends_line ? 1 : 0));
    if (has_dictionary && starts_line) line = unicode::strip_left(line);
    if (has_dictionary && ends_line) line = unicode::strip_right(line);
    add(line, ends_line);
  }

  const int64_t width = token_file::id_bytes(vocabulary_);
  (width == 1 ? narrow<uint8_t> : (width == 2 ? narrow<uint16_t> : narrow<uint32_t>))(ids, worker.stored_ids);
  return {.result = {.summary = {.tokens = std::ssize(ids), .documents = std::ssize(worker.ends), .digest = digest},
                     .unknown = has_dictionary ? std::ranges::count(ids, Dictionary::kUnknown) : 0,
                     .cut_runs = worker.chunk.ends_inside_run ? 1 : 0}};
}

TextEncoder::Result TextEncoder::write(const TextSource& source, const Path& path, const std::string& label) {
  const World& world = pool_.world();
  const Range share = pool_.share(source);
  std::optional<File> spool;
  world.together([&] {
    spool.emplace(fmt::format("{}.{}", path.string(), world.rank()), File::Mode::create);
    std::filesystem::remove(spool->path());
  });

  std::vector<Encoded> chunks(share.size());
  std::atomic<int64_t> spooled = 0;
  pool_.run(source, "encoding " + label, [&](int number, int64_t index) {
    Worker& worker = workers_[number];
    source.read(index, worker.chunk);
    Encoded& chunk = chunks[index - share.begin] = encode(worker);
    chunk.spool_offset = spooled.fetch_add(std::ssize(worker.stored_ids) + std::ssize(worker.ends) * kEndBytes);
    spool->write_at(chunk.spool_offset, worker.stored_ids);
    spool->write_at(chunk.spool_offset + std::ssize(worker.stored_ids), std::as_bytes(std::span(worker.ends)));
  });

  Result mine;
  for (Encoded& chunk : chunks) {
    chunk.first_token = mine.summary.tokens;
    chunk.first_document = mine.summary.documents;
    append(mine, chunk.result);
  }
  Result total;
  token_file::Summary lower_ranks;
  const std::vector<Result> by_rank = world.all().all_gather(mine);
  for (int rank = 0; rank < world.size(); ++rank) {
    if (rank == world.rank()) lower_ranks = total.summary;
    append(total, by_rank[rank]);
  }

  token_file::Placement placement;
  world.on_root([&] { placement = token_file::create(path, total.summary, vocabulary_, spec_); });
  world.all().broadcast(std::as_writable_bytes(std::span(&placement, 1)), 0);
  std::optional<File> file;
  world.together([&] { file.emplace(path, File::Mode::update); });
  const int64_t width = token_file::id_bytes(vocabulary_);
  pool_.run(source, "writing " + label, [&](int number, int64_t index) {
    Worker& worker = workers_[number];
    const Encoded& chunk = chunks[index - share.begin];
    const int64_t first_token = lower_ranks.tokens + chunk.first_token;
    const int64_t first_document = lower_ranks.documents + chunk.first_document;
    worker.stored_ids.resize(chunk.result.summary.tokens * width);
    worker.ends.resize(chunk.result.summary.documents);
    spool->read_at(chunk.spool_offset, worker.stored_ids);
    spool->read_at(chunk.spool_offset + std::ssize(worker.stored_ids), std::as_writable_bytes(std::span(worker.ends)));
    for (int64_t& end : worker.ends) end += first_token;
    file->write_at(placement.tokens + first_token * width, worker.stored_ids);
    file->write_at(placement.document_ends + first_document * kEndBytes, std::as_bytes(std::span(worker.ends)));
  });
  spool.reset();
  world.together([&] { file->sync(); });
  return total;
}

}  // namespace weft
