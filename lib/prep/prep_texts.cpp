#include "prep/prep_texts.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "core/folder.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "prep/prep_options.hpp"
#include "prep/unpack.hpp"

namespace weft {
namespace {

void warn_of_json(const std::vector<TextFile>& files, const TextRules& rules) {
  const auto looks_like_json = [](const TextFile& file) {
    const Path ending = (is_packed(file.name()) ? file.name().stem() : file.name()).extension();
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

// Collective. Each file is unpacked by one thread.
void unpack_all(const ChunkPool& pool, std::vector<TextFile>& files, const std::string& label,
                Destination& destination) {
  std::vector<TextFile*> packed;
  std::vector<int64_t> sizes;
  for (TextFile& file : files) {
    if (!is_packed(file.path)) continue;
    file.packed = std::exchange(file.path, destination.scratch());
    packed.push_back(&file);
    sizes.push_back(file.bytes);
  }
  if (packed.empty()) return;
  const ChunkList whole_files(sizes, std::ranges::max(sizes) + 1);
  std::ranges::fill(sizes, 0);
  pool.run(whole_files, "unpacking " + label,
           [&](int /*worker*/, int64_t index) { sizes[index] = unpack(packed[index]->packed, packed[index]->path); });
  pool.world().all().all_reduce(sizes, Communicator::Op::sum);
  for (size_t index = 0; index < packed.size(); ++index) packed[index]->bytes = sizes[index];
}

// Collective. For each file.
std::vector<int64_t> count_lines(const ChunkPool& pool, const TextSource& source) {
  std::vector<int64_t> lines(source.files().size());
  std::vector<Chunk> chunks(pool.workers());
  pool.run(source, "counting lines", [&](int worker, int64_t index) {
    source.read(index, chunks[worker]);
    std::atomic_ref(lines[source.file_of(index)]) += std::ranges::count(chunks[worker].text, '\n');
  });
  pool.world().all().all_reduce(lines, Communicator::Op::sum);
  return lines;
}

}  // namespace

void refuse_empty(const std::string& origin) {
  throw SharedError(fmt::format("{} holds no text. Check that it is the right file.", origin), true);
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
          if (requests.size() > 1) overlap.add(request.name, path, file.path);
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

TextSource open_text(const ChunkPool& pool, const ListedText& text, const TextRules& rules, Destination& destination) {
  std::vector<TextFile> files = text.files;
  unpack_all(pool, files, text.split, destination);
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
  Chunk chunk;
  for (int64_t index = 0; index < source.chunks() && std::ssize(text) < bytes; index += step) {
    source.read(index, chunk);
    text.append(chunk.text) += '\n';
  }
  return text;
}

}  // namespace weft
