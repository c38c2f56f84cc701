#include "prep/prep_texts.hpp"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <map>

#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "prep/parquet.hpp"
#include "prep/prep_options.hpp"
#include "prep/unpack.hpp"

namespace weft {
namespace {

void warn_of_json(const std::vector<TextFile>& files, const TextRules& rules) {
  const auto looks_like_json = [](const TextFile& file) {
    const std::string ending = file.ending();
    return ending == ".jsonl" || ending == ".json" || ending == ".ndjson";
  };
  if (!rules.json_key && !rules.conversations && std::ranges::any_of(files, looks_like_json)) {
    log::warn("a JSON file is read as plain text, braces and all. To take only its texts, give --documents jsonl.");
  }
}

// Finds a held-out file that a folder or a pattern has also swept into the training text, or the other way round. A
// file or an entry that the user has named on both sides is meant.
class OverlapCheck {
 public:
  void add(const std::string& split, const Path& entry, const Path& file) {
    const Source source{entry.lexically_normal(), entry == file};
    if (split == "train") {
      training_.emplace(real_path(file), source);
      return;
    }
    const auto found = training_.find(real_path(file));
    if (found == training_.end()) return;
    const Source& other = found->second;
    if (source.entry == other.entry || (source.is_file && other.is_file)) return;
    throw InputError("{} is held out as {}, but --trainpref {} has it too. Move it, or narrow the folder or pattern.",
                     file.string(), split, other.entry.string());
  }

 private:
  struct Source {
    Path entry;
    bool is_file = false;
  };
  std::map<Path, Source> training_;  // by real path
};

struct StreamSize {
  int64_t bytes = 0;
  int64_t rows = 0;  // these two only of Parquet
  int64_t nulls = 0;
};

StreamSize measure(const TextFile& file) {
  const std::unique_ptr<ByteStream> stream = open_stream(file);
  StreamSize size;
  std::string buffer(1 << 18, '\0');
  int64_t row_begin = 0;
  while (const size_t count = stream->read(buffer)) {
    const std::string_view rows(buffer.data(), file.parquet ? count : 0);
    for (size_t at = rows.find('\n'); at != std::string_view::npos; at = rows.find('\n', at + 1)) {
      const int64_t end = size.bytes + static_cast<int64_t>(at);
      ++size.rows;
      size.nulls += std::exchange(row_begin, end + 1) == end ? 1 : 0;
    }
    size.bytes += static_cast<int64_t>(count);
  }
  return size;
}

// Collective. Each is read by one thread.
void measure_streams(const ChunkPool& pool, std::vector<TextFile>& files, const std::string& split) {
  std::vector<TextFile*> streams;
  std::vector<int64_t> stored;
  for (TextFile& file : files) {
    if (!file.parquet && !is_packed(file.name())) continue;
    streams.push_back(&file);
    stored.push_back(file.bytes / (file.parquet ? file.parquet->parts : 1));
  }
  if (streams.empty()) return;
  std::vector<int64_t> bytes(streams.size());
  std::vector<int64_t> rows(streams.size());
  std::atomic<int64_t> own_nulls = 0;
  pool.run(ChunkList(stored, std::ranges::max(stored) + 1), "reading " + split, [&](int /*worker*/, int64_t index) {
    const StreamSize size = measure(*streams[index]);
    bytes[index] = size.bytes;
    rows[index] = size.rows;
    own_nulls += size.nulls;
  });
  const Communicator& ranks = pool.world().all();
  ranks.all_reduce(bytes, Communicator::Op::sum);
  ranks.all_reduce(rows, Communicator::Op::sum);
  for (size_t index = 0; index < streams.size(); ++index) {
    TextFile& file = *streams[index];
    file.streamed_bytes = bytes[index];
    if (file.parquet && file.parquet->part > 0)
      file.parquet->rows_before = streams[index - 1]->parquet->rows_before + rows[index - 1];
  }
  const int64_t nulls = ranks.reduced(own_nulls.load(), Communicator::Op::sum);
  if (nulls > 0) log::warn("{}: left out {} of Parquet", split, count_of(nulls, "null row"));
}

// Collective. For each file.
std::vector<int64_t> count_lines(const ChunkPool& pool, const TextSource& source) {
  std::vector<int64_t> lines(source.files().size());
  source.for_each(pool, "counting lines", [&](int /*worker*/, int64_t index, const Chunk& chunk) {
    std::atomic_ref(lines[source.file_of(index)]) += std::ranges::count(chunk.text, '\n');
  });
  pool.world().all().all_reduce(lines, Communicator::Op::sum);
  return lines;
}

}  // namespace

void refuse_empty(const std::string& origin) {
  throw SharedError(
      fmt::format("{} holds no text. Check that it is the right file.", origin == "-" ? "standard input" : origin),
      true);
}

std::vector<ListedText> list_texts(const World& world, const PrepOptions& options, const std::string& language) {
  std::vector<SplitRequest> requests;
  world.on_root([&] { requests = requested_splits(options, language); });
  requests.resize(world.all().reduced(int64_t{std::ssize(requests)}, Communicator::Op::max));
  std::vector<ListedText> texts;
  OverlapCheck overlap;
  for (const SplitRequest& request : requests) {
    std::string listing;
    world.on_root([&] {
      for (const Path& path : request.paths) {
        for (const TextFile& file : find_text_files(path)) {
          if (requests.size() > 1 && file.bytes != TextFile::kPipe) overlap.add(request.name, path, file.path);
          listing += fmt::format("{} {}{}", file.bytes, file.path.string(), '\0');
        }
      }
    });
    ListedText& text = texts.emplace_back();
    text.split = world.all().broadcast(request.name, 0);
    text.origin = world.all().broadcast(join({request.paths.begin(), request.paths.end()}, ","), 0);
    for (const std::string& entry : split(world.all().broadcast(listing, 0), '\0')) {
      if (!entry.empty()) text.files.push_back({entry.substr(entry.find(' ') + 1), std::stoll(entry)});
    }
  }
  return texts;
}

TextSource open_text(const ChunkPool& pool, const ListedText& text, const TextRules& rules) {
  std::vector<TextFile> files;
  for (const TextFile& file : text.files) {
    if (file.ending() == ".parquet" && (rules.json_key || rules.conversations)) {
      std::ranges::move(parquet_parts(file, rules.json_key), std::back_inserter(files));
    } else {
      files.push_back(file);
    }
  }
  measure_streams(pool, files, text.split);
  pool.world().on_root([&] { warn_of_json(files, rules); });
  TextSource source(std::move(files), rules);
  if (source.bytes_before(source.chunks()) == 0) refuse_empty(text.origin);
  return source;
}

void check_aligned(const ChunkPool& pool, const TextSource& source, const TextSource& target) {
  const std::vector<int64_t> source_lines = count_lines(pool, source);
  const std::vector<int64_t> target_lines = count_lines(pool, target);
  pool.world().together([&] {
    const auto name = [](const TextSource& text, size_t file) { return text.files()[file].name().string(); };
    if (source_lines.size() != target_lines.size()) {
      throw InputError(
          "the source has {} files from {} on, but the target has {} from {} on. Give a target file for each source "
          "file.",
          source_lines.size(), name(source, 0), target_lines.size(), name(target, 0));
    }
    for (size_t file = 0; file < source_lines.size(); ++file) {
      if (source_lines[file] == target_lines[file]) continue;
      throw InputError("{} has {} lines, but {} has {}. Each line needs its translation on the same line of the other.",
                       name(source, file), source_lines[file], name(target, file), target_lines[file]);
    }
  });
}

std::string sample_text(const TextSource& source, int64_t bytes) {
  const int64_t step = ceil_div(source.bytes_before(source.chunks()), bytes);
  std::string text;
  TextSource::Reader reader(source);
  Chunk chunk;
  for (int64_t index = 0; index < source.chunks() && std::ssize(text) < bytes; index += step) {
    reader.read(index, chunk);
    text.append(chunk.text) += '\n';
  }
  return text;
}

}  // namespace weft
