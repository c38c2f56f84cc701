#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What Weft takes at most from a file or a flag. docs/limits.md lists those that a user may meet.
namespace weft::limits {

inline constexpr std::int64_t kMiB = 1 << 20;

// Files that are read whole. The limit on a safetensors header is that format's own: Safetensors::kMaxHeaderBytes.
inline constexpr std::int64_t kDeckBytes = kMiB;
inline constexpr std::int64_t kWholeFileBytes = 256 * kMiB;  // also all of one tokenizer's stored files

// Lines.
inline constexpr std::int64_t kJsonLineBytes = 256 * kMiB;
inline constexpr std::int64_t kInputLineBytes = 16 * kMiB;
inline constexpr std::int64_t kMetricsLineBytes = kMiB;
inline constexpr std::int64_t kLaunchLineBytes = kMiB;  // of a failed launch's output; the rest is passed over

// Work that grows faster than its line. A conversation is rendered up to each reply, and a context is encoded with
// each choice.
inline constexpr std::int64_t kRepliesTimesBytes = 4096 * kMiB;
inline constexpr std::int64_t kChoicesTimesBytes = 256 * kMiB;
inline constexpr std::int64_t kTemplateMemoryBytes = 8192 * kMiB;  // its time is ChatOptions::most_seconds

// One JSON text. Copying and printing recurse, and a value of two bytes can take a hundred in memory.
inline constexpr std::int64_t kJsonDepth = 100;
inline constexpr std::int64_t kJsonValues = 1 << 23;

// Compressed data, Parquet too. Deflate shrinks nothing by more than a factor of 1032.
inline constexpr std::int64_t kCompression = 2048;
inline constexpr std::int64_t kUnpackedAtAnyRatioBytes = 256 * kMiB;
inline constexpr std::int64_t kCompressedChunkBytes = 32 * kMiB;  // which is cached, so as to be unpacked once

// Tokenizers.
inline constexpr std::int64_t kTokenizerFiles = 64;
inline constexpr std::int64_t kAddedTokenBytes = 1024;
inline constexpr std::int64_t kNameBytes = 200;

// Models and runs.
inline constexpr std::int64_t kVocabulary = INT32_MAX;
inline constexpr std::int64_t kSequenceTokens = 1 << 24;
inline constexpr std::int64_t kUnaskedContextTokens = 1 << 16;  // of a loaded model, unless a flag asks for more
inline constexpr std::int64_t kLayers = 1 << 12;
inline constexpr std::int64_t kWidth = 1 << 20;
inline constexpr std::int64_t kInnerWidth = 1 << 22;  // of a feed-forward layer, or of all heads together
inline constexpr std::int64_t kExperts = 1 << 10;     // in a block
inline constexpr std::int64_t kExpertsInModel = 1 << 16;
inline constexpr std::int64_t kThreads = 4096;

// Which limit a JSON text is past, as in "nests more than 100 deep"; empty if none. It need not be well formed.
std::string json_excess(std::string_view text);

// The same as an InputError, which calls the text by `name`.
void check_json(std::string_view text, const std::string& name);

// Throws InputError if a file of `stored` bytes has given more than it may.
void check_unpacked(std::int64_t unpacked, std::int64_t stored, const std::string& name, const char* cure);

// Whether a name from inside a file can become part of a file's name, and of a line of text.
bool is_plain_name(std::string_view name);

}  // namespace weft::limits
