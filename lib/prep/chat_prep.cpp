#include "prep/chat_prep.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "tokenize/chat_templates.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

// On one line, with the middle of a long text left out.
std::string for_log(std::string text) {
  constexpr size_t kKept = 200;  // bytes at each end
  if (text.size() > 3 * kKept) {
    size_t begin = kKept;
    size_t end = text.size() - kKept;
    while (begin > 0 && unicode::is_continuation(text[begin])) --begin;
    while (unicode::is_continuation(text[end])) ++end;
    text.replace(begin, end - begin, " ... ");
  }
  std::string line;
  for (const unsigned char byte : text) {
    if (byte >= ' ') {
      line += static_cast<char>(byte);
    } else {
      line += byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
    }
  }
  return line;
}

std::string marked(const ChatSample& sample, const ChatEncoder& encoder) {
  constexpr int kMostRuns = 9;
  std::string text;
  std::string before;  // which decides the space at the start of a run
  auto run = sample.scored.begin();
  for (int runs = 0; run != sample.scored.end() && runs < kMostRuns; ++runs) {
    const bool counts = *run == 1;
    run = std::find(run, sample.scored.end(), counts ? 0 : 1);
    const std::string so_far = encoder.spell(std::span(sample.ids).first(run - sample.scored.begin()));
    const std::string part = for_log(so_far.substr(std::min(before.size(), so_far.size())));
    text += counts ? "[[" + part + "]]" : part;
    before = so_far;
  }
  return run == sample.scored.end() ? text : text + " ...";
}

void show_first_sample(ChatEncoder& encoder, const TextSource& source) {
  TextSource::Reader reader(source);
  Chunk chunk;
  bool is_shown = false;
  for (int64_t index = 0; index < source.chunks() && !is_shown; ++index) {
    reader.read(index, chunk);
    for_each_conversation(source, index, chunk, [&](std::string_view line) {
      ChatOmissions omissions;
      const ChatSample sample = encoder.samples(line, omissions).front();
      log::info("the first sample, with the tokens that count in the loss between [[ and ]]:");
      log::info("{}", marked(sample, encoder));
      is_shown = true;
      return false;
    });
  }
}

}  // namespace

void for_each_conversation(const TextSource& source, int64_t index, const Chunk& chunk,
                           const std::function<bool(std::string_view line)>& visit) {
  std::string_view rest = chunk.text;
  for (int64_t passed = 0; !rest.empty(); ++passed) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size() + 1);
    try {
      if (!trim(line).empty() && !visit(line)) return;
    } catch (const InputError& error) {
      throw InputError("{}: {}", source.place_of(index, chunk, passed), error.what());
    }
  }
}

ChatPrep::ChatPrep(const World& world, const PrepOptions& options, TokenizerSpec spec)
    : world_(world), options_(options.chat), spec_(std::move(spec)) {
  options_.time = world.all().reduced(int64_t{options_.time}, Communicator::Op::min);
  world.on_root([&] {
    encoder_ = open_chat(spec_, options_, options.model.string());
    const std::optional<int32_t> end = encoder_->reply_end();
    if (!end) {
      throw InputError(
          "the chat template ends a reply with none of the special tokens of {}, so the model could not learn to "
          "stop. Give --chat-template a template that writes {{{{ eos_token }}}} after each reply.",
          options.model.string());
    }
    record_ids(spec_, kReplyEndRole, {*end});
    std::vector<int32_t> ends = end_ids(spec_, encoder_->tokenizer().vocabulary());
    if (std::ranges::count(ends, *end) == 0) ends.push_back(*end);
    record_ids(spec_, kEndIdsRole, ends);
    log::info("a reply ends with {}, id {}", encoder_->spell({&*end, 1}), *end);
  });
  spec_.files = world.all().broadcast_map(std::move(spec_.files), 0);
}

// Rendering is slow beside tokenizing, so small chunks keep all workers busy.
TextRules ChatPrep::rules() {
  return {.can_cut = never_cut, .chunk_bytes = 1 << 17, .longest_run = limits::kJsonLineBytes, .conversations = true};
}

void ChatPrep::report(const std::string& split, const TextSource& source, const TextEncoder::Result& result) {
  world_.on_root([&] {
    if (const std::unique_ptr<ChatEncoder> encoder = std::move(encoder_)) show_first_sample(*encoder, source);
  });
  const token_file::Summary& summary = result.summary;
  log::info("{}: {} tokens in {} from {}; {} count in the loss ({:.1f}%); the longest sample has {}", split,
            format_count(summary.tokens), count_of(summary.documents, "sample"),
            count_of(result.conversations, "conversation"), format_count(result.scored),
            100.0 * static_cast<double>(result.scored) / static_cast<double>(summary.tokens),
            format_count(result.longest));
  if (summary.documents > result.conversations)
    log::info("a reply begins a new sample where its prompt rewrites the turns before, so those turns repeat");
  const auto warn = [&](int64_t count, const char* what) {
    if (count == 0) return;
    log::warn("{}: the chat template leaves out the {} of {}. To train on that, give another with --chat-template.",
              split, what, count_of(count, "conversation"));
  };
  warn(result.omissions.tools, "tools");
  warn(result.omissions.documents, "documents");
  warn(result.omissions.reasoning, "reasoning, or the text beside a tool call,");
  if (result.omissions.unclosed > 0) {
    log::warn(
        "{}: the generation prompt opens a tag, such as <think>, that replies in {} never close, so the model will "
        "learn to answer inside it. Begin each reply's content with its reasoning and the closing tag.",
        split, count_of(result.omissions.unclosed, "conversation"));
  }
  if (result.omissions.unanswered > 0) {
    log::warn("{}: messages after the last reply teach nothing, and are left out of {}", split,
              count_of(result.omissions.unanswered, "conversation"));
  }
}

}  // namespace weft
