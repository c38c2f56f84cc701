#include "data/prep.hpp"

#include "core/activity.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "data/destination.hpp"
#include "data/prep_options.hpp"
#include "data/text_encoder.hpp"
#include "data/word_count.hpp"

namespace weft {
namespace {

struct Split {
  std::string name;
  std::string origin;  // as the user named it
  TextSource text;

  std::string file_name() const { return name + ".h5"; }
};

[[noreturn]] void refuse_empty(const std::string& origin) {
  throw SharedError(fmt::format("{} holds no text. Check that it is the right file.", origin), true);
}

// Finds UTF-16 and archives before any work is done. Raw bytes may be anything, so they get only a warning.
void check_formats(const std::vector<TextFile>& files, bool raw_bytes) {
  for (const TextFile& file : files) {
    const std::string cause = explain_foreign_text(file);
    if (cause.empty()) continue;
    if (!raw_bytes) throw InputError("{} {}.", file.path.string(), cause);
    log::warn("{} {}, unless you mean to train on its raw bytes.", file.path.string(), cause);
    return;
  }
}

// Collective, with rank 0's request. Only that rank walks the folders, which spares a shared file system and gives
// all ranks one list.
Split find_split(const World& world, const SplitRequest& request, const TextRules& rules) {
  std::string listing;
  world.on_root([&] {
    for (const Path& path : request.paths) {
      const std::vector<TextFile> files = find_text_files(path);
      check_formats(files, rules.can_cut == nullptr);
      for (const TextFile& file : files) listing += fmt::format("{} {}{}", file.bytes, file.path.string(), '\0');
    }
  });
  std::vector<TextFile> files;
  for (const std::string& entry : split(world.all().broadcast(listing, 0), '\0')) {
    if (!entry.empty()) files.push_back({entry.substr(entry.find(' ') + 1), std::stoll(entry)});
  }
  Split found{.name = world.all().broadcast(request.name, 0),
              .origin = world.all().broadcast(join({request.paths.begin(), request.paths.end()}, ","), 0),
              .text = {std::move(files), rules}};
  if (found.text.bytes_before(found.text.chunks()) == 0) refuse_empty(found.origin);
  return found;
}

// Collective. Only rank 0 reads the files.
TokenizerSpec share_tokenizer(const World& world, const PrepOptions& options) {
  TokenizerSpec spec{.kind = options.bpe};
  world.on_root([&] { spec = read_tokenizer_files(options); });
  for (const char* role : {kDictionaryRole, kEncoderRole, kMergesRole}) {
    if (world.all().any(spec.files.contains(role))) spec.files[role] = world.all().broadcast(spec.files[role], 0);
  }
  return spec;
}

// Collective. Returns dict.txt.
std::string make_dictionary(const ChunkPool& pool, const Split& train, const PrepOptions& options) {
  const WordCounts counted = count_words(pool, train.text);
  if (!pool.world().all().any(counted.words.size() > 0)) refuse_empty(train.origin);
  const DictionaryLimits limits{options.thresholdsrc, options.nwordssrc, options.padding_factor};
  std::string text;
  pool.world().on_root([&] { text = Dictionary::build(counted, limits).text(); });
  return pool.world().all().broadcast(text, 0);
}

// Collective. The dictionary's file name, or nothing if there is none to write. A split may be added to a folder that
// has the given dictionary already.
std::string dictionary_to_write(const World& world, const PrepOptions& options, const TokenizerSpec& spec) {
  std::string name = options.source_lang.empty() ? "dict.txt" : fmt::format("dict.{}.txt", options.source_lang);
  if (options.srcdict.empty()) return options.bpe == "none" ? name : "";
  bool present = false;
  world.on_root([&] {
    const Path path = Path(options.destdir) / name;
    std::error_code ignored;
    present = std::filesystem::exists(path, ignored) &&
              Dictionary::parse(read_file(path), path.string()).text() == spec.files.at(kDictionaryRole);
  });
  return world.all().any(present) ? "" : name;
}

void report(const Split& split, const TextEncoder::Result& result, const TokenizerSpec& spec) {
  const double unknown = 100.0 * static_cast<double>(result.unknown) / static_cast<double>(result.summary.tokens);
  log::info("{}: {} tokens in {} document{}{}", split.name, format_count(result.summary.tokens),
            format_count(result.summary.documents), result.summary.documents == 1 ? "" : "s",
            spec.files.contains(kDictionaryRole) ? fmt::format(", {:.2f}% <unk>", unknown) : "");
  if (unknown > 50 && spec.kind == "gpt2") {
    log::warn("most of {} is <unk>. With --bpe gpt2, the symbols of --srcdict must be GPT-2's ids.", split.name);
  }
  if (result.cut_runs > 0) {
    log::warn("{} has a word or a run of like characters of more than 1 MiB. It was encoded in parts.", split.origin);
  }
}

}  // namespace

void prepare(const World& world, const PrepOptions& options) {
  const Stopwatch watch;
  std::vector<SplitRequest> requests;
  world.together([&] { check_prep_options(options); });
  world.on_root([&] { requests = requested_splits(options); });
  requests.resize(world.all().reduced(int64_t{std::ssize(requests)}, Communicator::Op::max));
  const bool lines = options.documents == "lines";
  const ChunkPool pool(world, options.workers);

  std::vector<Split> splits;
  std::vector<std::string> outputs;
  for (const SplitRequest& request : requests) {
    splits.push_back(find_split(world, request, text_rules(options.bpe, lines)));
    outputs.push_back(splits.back().file_name());
  }
  TokenizerSpec spec = share_tokenizer(world, options);
  const std::string dictionary = dictionary_to_write(world, options, spec);
  if (!dictionary.empty()) outputs.push_back(dictionary);
  const Destination destination(world, options.destdir, outputs);

  if (options.bpe == "none" && options.srcdict.empty()) {
    spec.files[kDictionaryRole] = make_dictionary(pool, splits.front(), options);
  }
  world.on_root([&] {
    if (dictionary.empty()) return;
    const File file(destination.temporary(dictionary), File::Mode::create);
    file.write_at(0, std::as_bytes(std::span(spec.files.at(kDictionaryRole))));
    file.sync();
  });

  TextEncoder encoder(pool, spec, lines);
  log::info("--bpe {}: a vocabulary of {}", options.bpe, format_count(encoder.vocabulary().size));
  for (const Split& split : splits) {
    const TextEncoder::Result result = encoder.write(split.text, destination.temporary(split.file_name()), split.name);
    if (result.summary.tokens == result.summary.documents) refuse_empty(split.origin);
    report(split, result, spec);
  }
  destination.commit();
  log::info("wrote {} to {} in {:.1f} s", join(outputs, ", "), options.destdir, watch.seconds());
}

}  // namespace weft
