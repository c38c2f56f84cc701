#include "app/chat_run.hpp"

#include <algorithm>
#include <cstdio>

#include "app/loaded_model.hpp"
#include "app/standard_streams.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "infer/generator.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

using Ids = std::vector<int32_t>;

constexpr int64_t kUsualReplyTokens = 1024;

// Collective. The ids of each rank.
std::vector<Ids> gather(const World& world, const Ids& mine) {
  std::vector<Ids> all;
  for (const std::string& bytes :
       world.all().all_gather(std::string(reinterpret_cast<const char*>(mine.data()), std::span(mine).size_bytes()))) {
    std::ranges::copy(bytes, reinterpret_cast<char*>(all.emplace_back(bytes.size() / sizeof(int32_t)).data()));
  }
  return all;
}

// Collective. Each rank gets its own of rank 0's lists, which has one for each.
Ids deal(const World& world, const std::vector<Ids>& all) {
  std::vector<int64_t> sizes(world.size());
  std::ranges::transform(all, sizes.begin(), std::ranges::ssize);
  world.all().broadcast(std::as_writable_bytes(std::span(sizes)), 0);
  for (int rank = 1; world.is_root() && rank < world.size(); ++rank)
    world.all().send(std::as_bytes(std::span(all[rank])), rank);
  if (world.is_root()) return all.front();
  Ids mine(sizes[world.rank()]);
  world.all().receive(std::as_writable_bytes(std::span(mine)), 0);
  return mine;
}

// Without a character of which only some bytes have come.
std::string_view settled(std::string_view text) {
  constexpr std::string_view replacement = "\uFFFD";
  text = text.substr(0, unicode::find_invalid(text));
  while (text.ends_with(replacement)) text.remove_suffix(replacement.size());
  return text;
}

// The text of a conversation, which only rank 0 has.
class Conversation {
 public:
  Conversation(const LoadedModel& loaded, const ChatFlags& flags, const BeamOptions& search, const Path& path)
      : flags_(flags),
        most_added_(search.max_len_b),
        room_(loaded.spec().decoder.max_positions),
        is_terminal_(::isatty(STDIN_FILENO) == 1) {
    TokenizerSpec spec = loaded.tokenizers().target;
    encoder_ = open_chat(spec, flags.options, path.string());
    loaded.check_fits(encoder_->tokenizer(), loaded.spec().decoder.vocabulary);
    const ModelDescription* own = loaded.description();
    if (own != nullptr && own->model.decoder.max_positions > room_)
      cure_ = fmt::format(" --max-target-positions makes room for up to {}.", own->model.decoder.max_positions);
  }

  bool is_terminal() const { return is_terminal_; }
  bool keeps_history() const { return is_terminal_ || flags_.keeps_history; }
  std::optional<int32_t> reply_end() const { return encoder_->reply_end(); }

  // Empty if this line gets no reply. The oldest turns make way until a usual reply fits.
  Ids prompt_for(const std::string& line, int64_t number) {
    if (trim(line).empty()) return {};
    try {
      for (size_t forgotten = 0;; forgotten += 2) {
        const Ids ids = prompt_without(forgotten, line);
        const int64_t left = room_ - std::ssize(ids);
        if (forgotten < history_.size() && left < std::clamp<int64_t>(room_ / 4, 1, most_added_)) continue;
        if (left < 1) {
          throw InputError("the prompt has {} tokens, which leaves none of {} positions for a reply. Shorten it.{}",
                           ids.size(), room_, cure_);
        }
        if (ids.empty()) throw InputError("the chat template writes no prompt. Give another with --chat-template.");
        forget(forgotten);
        return ids;
      }
    } catch (const InputError& error) {
      if (!is_terminal_ || !encoder_->is_running())
        throw InputError("standard input, line {}: {}", number + 1, error.what());
      log::warn("{}", error.what());
      return {};
    }
  }

  // Prints what is new of a reply that is still growing.
  void show(const Ids& prompt, std::span<const int32_t> added) { print(settled(text_of(prompt, added))); }

  void finish(const std::string& line, int64_t number, const Ids& prompt, const Ids& added) {
    if (prompt.empty() && is_terminal_) return;
    const std::string reply = text_of(prompt, added);
    print(reply + (is_terminal_ ? "\n\n" : "\n"));
    printed_ = 0;
    if (prompt.empty()) return;
    if (std::ssize(added) == most_added_) {
      log::warn("the reply to line {} is cut off at --max-len-b {}", number + 1, most_added_);
    } else if (std::ssize(prompt) + std::ssize(added) == room_) {
      log::warn("the reply to line {} is cut off, since all {} positions are used.{}", number + 1, room_, cure_);
    }
    if (keeps_history()) history_.insert(history_.end(), {{"user", line}, {"assistant", reply}});
  }

 private:
  Ids prompt_without(size_t forgotten, const std::string& line) {
    std::vector<ChatMessage> messages;
    if (flags_.system) messages.push_back({"system", *flags_.system});
    messages.insert(messages.end(), history_.begin() + checked_cast<int64_t>(forgotten), history_.end());
    messages.push_back({"user", line});
    return encoder_->prompt(messages);
  }

  void forget(size_t messages) {
    if (messages == 0) return;
    history_.erase(history_.begin(), history_.begin() + checked_cast<int64_t>(messages));
    log::warn("the conversation has outgrown {} positions, so the model forgets its oldest {}.{}", room_,
              count_of(checked_cast<int64_t>(messages / 2), "turn"), cure_);
  }

  // A space before a reply is the template's, which writes it again in the history.
  std::string text_of(const Ids& prompt, std::span<const int32_t> added) const {
    const std::string text = text_after(prompt, added, encoder_->tokenizer());
    return text.substr(text.starts_with(' ') ? 1 : 0);
  }

  void print(std::string_view text) {
    if (text.size() <= printed_) return;
    text.remove_prefix(std::exchange(printed_, text.size()));
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
      throw Error("cannot write standard output: {}.", system_message());
  }

  const ChatFlags& flags_;
  int64_t most_added_;
  int64_t room_;
  bool is_terminal_;
  std::string cure_;  // for too little room
  std::unique_ptr<ChatEncoder> encoder_;
  std::vector<ChatMessage> history_;
  size_t printed_ = 0;  // bytes of the present reply
};

}  // namespace

void declare_chat_template(Flags& flags, ChatOptions& options) {
  flags.add("chat-template", options.chat_template,
            "In place of the model's own: a Jinja file, a tokenizer_config.json, or another model's folder.");
  flags.add("chat-template-kwargs", options.variables,
            R"(Variables for the chat template, such as '{"enable_thinking": false}'.)");
}

void ChatFlags::declare(Flags& flags) {
  flags.section("Chat", Flags::Scope::job);
  flags.add("chat", is_on, "Reply to each line as to a user's turn. It needs Python with Jinja2.");
  flags.add("system", system, "The system message.");
  flags.add("keep-history", keeps_history, "Take the lines as one conversation, as at a terminal, and not each alone.");
  declare_chat_template(flags, options);
}

void ChatFlags::check(const Flags& flags, BeamOptions& search) const {
  if (is_on && !flags.given("max-len-b")) search.max_len_b = kUsualReplyTokens;
  for (const char* name : {"system", "keep-history", "chat-template", "chat-template-kwargs"}) {
    if (!is_on && flags.given(name)) throw InputError("--{} needs --chat. Add that.", name);
  }
}

// Lines that stand alone go to a rank each. In one conversation, the other ranks only lend their shards.
void chat(LoadedModel& loaded, const ChatFlags& flags, const BeamOptions& search, const Path& path) {
  const World& world = loaded.mesh().world();
  std::unique_ptr<Conversation> conversation;
  Ids ends;
  world.on_root([&] {
    if (loaded.translates()) throw InputError("{} translates, and cannot chat. Leave out --chat.", path.string());
    conversation = std::make_unique<Conversation>(loaded, flags, search, path);
    ends = end_ids(loaded.tokenizers().target, loaded.spec().decoder.vocabulary);
    if (const std::optional<int32_t> end = conversation->reply_end()) ends.push_back(*end);
  });
  ends = gather(world, ends).front();
  const int64_t at_once = world.all().any(conversation && conversation->keeps_history()) ? 1 : world.size();
  ShardedModel& model = loaded.load(Generator::model_use(loaded.spec()));
  Generator generator(model, loaded.mesh(), loaded.device(), loaded.arena(), search);
  const bool asks = conversation && conversation->is_terminal();
  if (asks) log::info("type a message and press Enter. Ctrl-D ends the chat.");
  LineReader input;
  for (int64_t done = 0;;) {
    if (asks) std::fputs("> ", stderr);
    const std::vector<std::string> lines = input.next_lines(world, at_once);
    if (lines.empty()) break;
    std::vector<Ids> prompts(world.size());
    world.on_root([&] {
      for (int64_t i = 0; i < std::ssize(lines); ++i) prompts[i] = conversation->prompt_for(lines[i], done + i);
    });
    Prompt prompt{deal(world, prompts), done + world.rank(), ends};
    prompt.most_added = loaded.spec().decoder.max_positions - std::ssize(prompt.ids);
    if (conversation) prompt.show = [&](std::span<const int32_t> added) { conversation->show(prompts[0], added); };
    const std::vector<Ids> replies =
        gather(world, generator.continue_prompt(prompt.ids.empty() ? std::nullopt : std::optional(prompt)));
    world.on_root([&] {
      for (int64_t i = 0; i < std::ssize(lines); ++i) conversation->finish(lines[i], done + i, prompts[i], replies[i]);
    });
    done += std::ssize(lines);
  }
  if (asks) std::fputs("\n", stderr);
}

}  // namespace weft
