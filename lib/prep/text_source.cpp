#include "prep/text_source.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"

namespace weft {
namespace {

constexpr int kMostTrials = 1000;  // in search of one cut
constexpr int64_t kLongestCharacter = 4;
constexpr int64_t kContext = limits::kAddedTokenBytes + kLongestCharacter;  // on each side of a cut that is tried

// A lone CR is either the end of a line or refused, so text may be cut after it.
bool line_ends_between(char32_t before, char32_t after) {
  return before == '\n' || (before == '\r' && after != '\n');
}

// The first start of a line in `range`, or else its end.
int64_t line_start_in(TextBytes& file, Range range) {
  if (range.begin == 0) return 0;
  std::string text;
  for (int64_t begin = range.begin, step = 1024; begin < range.end; step = std::min(4 * step, limits::kMiB)) {
    file.read({begin - 1, std::min(begin + step, range.end)}, text);
    const size_t first_end = std::min({text.find('\n'), text.find('\r'), text.size()});
    const auto found =
        std::adjacent_find(text.begin() + checked_cast<int64_t>(first_end), text.end(), line_ends_between);
    if (found != text.end()) return begin + (found - text.begin());
    begin += step;
  }
  return range.end;
}

// The lines that start in `nominal`. Only the chunk in which a long line starts reads through it, and no further than
// shows that it is too long.
Range whole_lines(TextBytes& file, Range nominal, int64_t longest) {
  const int64_t end = std::min(nominal.end, file.size());
  const int64_t begin = line_start_in(file, {nominal.begin, end});
  if (begin == end) return {end, end};
  constexpr int64_t kLineEndBytes = 2;
  return {begin, line_start_in(file, {end, std::min(end + longest + kLineEndBytes, file.size())})};
}

// Without its end.
Range last_line_of(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  if (text.ends_with('\r')) text.remove_suffix(1);
  const auto after = [&](char end) { return static_cast<int64_t>(text.rfind(end) + 1); };
  return {std::max(after('\n'), after('\r')), std::ssize(text)};
}

int64_t line_at(const TextFile& named, int64_t place) {
  constexpr int64_t step = 1 << 20;
  TextBytes file(named);
  const bool cr_ends_line = file.has_cr_lines();
  int64_t line = 1 + (named.parquet ? named.parquet->rows_before : 0);
  std::string text;
  for (int64_t begin = 0; begin < place; begin += step) {
    file.give_up_before(begin);
    file.read({begin, std::min(begin + step, place) + 1}, text);
    for (size_t at = 1; at < text.size(); ++at) {
      line += text[at - 1] == '\n' || (cr_ends_line && text[at - 1] == '\r' && text[at] != '\n') ? 1 : 0;
    }
  }
  return line;
}

lines::Origin origin_at(const TextFile& file, int64_t place) {
  return {file.name().string(), [&file, place] { return line_at(file, place); }, file.parquet ? "row" : "line"};
}

// Replaces whole lines of JSON with their documents.
void extract_documents(Chunk& chunk, const std::string& key, const lines::Origin& origin) {
  std::string documents;
  std::string_view rest = chunk.text;
  for (int64_t passed = 0; !rest.empty(); ++passed) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    if (trim(line).empty()) continue;
    const std::string problem = append_json_text(line, key, documents);
    if (!problem.empty()) throw InputError("{}: {}.", origin.place(passed), problem);
    chunk.document_ends.push_back(documents.size());
    documents += '\n';
  }
  chunk.text = std::move(documents);
}

std::vector<int64_t> sizes_of(const std::vector<TextFile>& files) {
  std::vector<int64_t> sizes(files.size());
  std::ranges::transform(files, sizes.begin(), &TextFile::text_bytes);
  return sizes;
}

}  // namespace

TextSource::TextSource(std::vector<TextFile> files, const TextRules& rules)
    : ChunkList(sizes_of(files), rules.chunk_bytes), files_(std::move(files)), rules_(rules) {}

bool TextSource::passes(const CutTrial& trial, TextBytes& file, int64_t at) const {
  const auto read = [&](int64_t begin, int64_t end) {
    std::string raw;
    file.read({std::max<int64_t>(begin, 0), std::min(end, file.size())}, raw);
    std::string text;  // without broken characters, and with the line ends that the tokenizer will see
    const bool unifies = rules_.lines || rules_.unifies_line_ends;
    for (size_t place = 0; place < raw.size();) {
      const auto [code, bytes] = unicode::decode(raw, place);
      if (code == '\r' && unifies) {
        if (raw[place + 1] != '\n') text += '\n';
      } else if (code != unicode::kInvalid) {
        text.append(raw, place, bytes);
      }
      place += bytes;
    }
    return text;
  };
  const std::string before = read(at - kContext, at);
  const std::string after = read(at, at + kContext);
  if (!rules_.lines) return trial(before, after);
  return trial(before.substr(before.rfind('\n') + 1), after.substr(0, after.find('\n')));
}

// The first place from `nominal` on where the text may be cut.
TextSource::Cut TextSource::cut_near(TextBytes& file, int64_t nominal, const CutTrial& trial) const {
  const int64_t file_bytes = file.size();
  if (nominal == 0 || nominal >= file_bytes) return {std::min(nominal, file_bytes)};
  int trials_left = kMostTrials;
  const auto allowed = [&](char32_t before, char32_t after, int64_t at) {
    if (rules_.lines && (before == '\n' || before == '\r')) return line_ends_between(before, after);
    if (rules_.can_cut != nullptr && !rules_.can_cut(before, after)) return false;
    return !trial || (trials_left-- > 0 && passes(trial, file, at));
  };
  const int64_t begin = std::max<int64_t>(nominal - kLongestCharacter, 0);
  std::string window;
  for (int64_t reach = 0; reach < rules_.longest_run;) {
    reach = std::min(std::max<int64_t>(4 * reach, 1024), rules_.longest_run);
    const int64_t end = std::min(nominal + reach, file_bytes);
    file.read({begin, std::min(end + kLongestCharacter, file_bytes)}, window);
    char32_t before = unicode::kInvalid;
    for (int64_t at = begin; at < end;) {
      const unicode::Character after = unicode::decode(window, at - begin);
      if (at >= nominal && allowed(before, after.code, at)) return {at};
      before = after.code;
      at += after.bytes;
    }
    if (end == file_bytes) return {end};
  }
  int64_t at = nominal;
  while (at < nominal + kLongestCharacter && unicode::is_continuation(window[at - begin])) ++at;
  return {at, true};
}

lines::Origin TextSource::origin_of(int64_t index, const Chunk& chunk) const {
  return origin_at(files_[file_of(index)], chunk.first_byte);
}

std::string TextSource::place_of(int64_t index, const Chunk& chunk, int64_t lines_before) const {
  return origin_of(index, chunk).place(lines_before);
}

void TextSource::Reader::fetch(int64_t index, Chunk& chunk, const CutTrial& trial) {
  const size_t number = source_.file_of(index);
  if (std::exchange(file_, number) != number || !bytes_) bytes_.emplace(source_.files_[number]);
  TextBytes& file = *bytes_;
  const TextRules& rules = source_.rules_;
  const int64_t nominal = (index - source_.chunks_of(number).begin) * rules.chunk_bytes;
  file.give_up_before(nominal - kContext);
  const bool has_records = rules.json_key || rules.conversations;
  const Range records =
      has_records ? whole_lines(file, {nominal, nominal + rules.chunk_bytes}, rules.longest_run) : Range{};
  const Cut start = has_records ? Cut{records.begin} : source_.cut_near(file, nominal, trial);
  const int64_t begin = start.at;
  const Cut end = has_records ? Cut{records.end} : source_.cut_near(file, nominal + rules.chunk_bytes, trial);
  chunk.ends_file = index + 1 == source_.chunks_of(number).end;
  chunk.has_last_byte = end.at == file.size();
  chunk.ends_inside_run = end.forced;
  chunk.document_ends.clear();
  chunk.first_byte = begin;

  std::string& text = chunk.text;
  file.read({std::max<int64_t>(begin - 1, 0), begin}, text);
  chunk.starts_line = has_records || text.empty() || text == "\n" || text == "\r";
  chunk.starts_at_cut = !chunk.starts_line && !start.forced;
  file.read({begin, end.at}, text);
  if (const Range last = has_records ? last_line_of(text) : Range{}; last.size() > rules.longest_run) {
    const TextFile& named = source_.files_[number];
    throw InputError("{}: it has more than {}. Divide it into several documents, one on each line.",
                     origin_at(named, begin + last.begin).place(0), format_bytes(rules.longest_run));
  }
  chunk.cr_ends_line = rules.lines && text.find('\r') != std::string::npos && file.has_cr_lines();
}

void TextSource::decode(int64_t index, Chunk& chunk) const {
  std::string& text = chunk.text;
  const lines::Origin origin = origin_of(index, chunk);
  const bool is_text = rules_.can_cut != nullptr;
  if (rules_.lines) {
    lines::normalize(text,
                     {.content = is_text ? lines::Content::text : lines::Content::bytes,
                      .cr_ends_line = chunk.cr_ends_line,
                      .starts_line = chunk.starts_line,
                      .ends_file = chunk.has_last_byte},
                     origin);
    if (rules_.json_key) extract_documents(chunk, *rules_.json_key, origin);
  } else if (rules_.unifies_line_ends) {
    if (chunk.has_last_byte && text.ends_with('\x1A')) text.pop_back();  // DOS's end of a file
    lines::normalize(text, {.cr_ends_line = true, .starts_line = chunk.starts_line, .ends_file = false}, origin);
  } else if (is_text) {
    lines::check_utf8(text, origin);
    lines::check_no_nul(text, origin);
    if (chunk.first_byte == 0 && rules_.drop_byte_order_mark && text.starts_with(unicode::kByteOrderMark))
      text.erase(0, unicode::kByteOrderMark.size());
  }
}

void TextSource::Reader::read(int64_t index, Chunk& chunk, const CutTrial& trial) {
  fetch(index, chunk, trial);
  source_.decode(index, chunk);
}

void TextSource::for_each(const ChunkPool& pool, const std::string& label, const Visit& visit,
                          const std::function<CutTrial(int worker)>& trial_of) const {
  std::vector<Chunk> by_worker(pool.workers());
  const auto is_stream = [&](size_t file) { return files_[file].streamed_bytes.has_value(); };
  const auto fetch = [&](Reader& reader, int worker, int64_t index) {
    reader.fetch(index, by_worker[worker], trial_of ? trial_of(worker) : CutTrial());
  };
  const auto open = [&](size_t file) -> ChunkPool::Work {
    if (!is_stream(file)) return {};
    return [&, reader = std::make_shared<Reader>(*this)](int worker, int64_t index) { fetch(*reader, worker, index); };
  };
  const auto work = [&](int worker, int64_t index) {
    if (Reader own(*this); !is_stream(file_of(index))) fetch(own, worker, index);
    decode(index, by_worker[worker]);
    visit(worker, index, by_worker[worker]);
  };
  pool.run(*this, label, work, open);
}

}  // namespace weft
