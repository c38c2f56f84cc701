#pragma once

#include <ctime>
#include <optional>

#include "chat/python_child.hpp"
#include "tokenize/tokenizer.hpp"

namespace weft {

// The flags that `weft prep` and `weft generate` share.
struct ChatOptions {
  Path chat_template;                     // in place of the model's own
  std::string variables;                  // a JSON object, for the template
  std::time_t time = std::time(nullptr);  // that the template is told
  double most_seconds = 20;               // of CPU time, for one rendering
};

struct ChatMessage {
  std::string role;
  std::string content;
};

struct ChatSample {
  std::vector<int32_t> ids;
  std::vector<uint8_t> scored;  // 1 for each id that the model would generate
};

// How many conversations have something that is in no sample, or lack something.
struct ChatOmissions {
  int64_t tools = 0;
  int64_t documents = 0;
  int64_t reasoning = 0;
  int64_t unanswered = 0;  // messages after the last reply
  int64_t unclosed = 0;    // a reply does not close the tag that its prompt opens

  void add(const ChatOmissions& more);
};

// Turns conversations into ids, by a model's chat template. One thread uses it at a time. It throws InputError, with
// the cause and the cure, and leaves it to the caller to say where the conversation came from.
class ChatEncoder {
 public:
  ChatEncoder(const TokenizerSpec& spec, const ChatOptions& options);

  // The token with which the template ends a reply, if it has one.
  std::optional<int32_t> reply_end() const { return reply_end_; }

  // Of one line of JSON. Each reply follows exactly the text that prompt() would give for the messages before it, and
  // no token spans the two. Replies share a sample as long as that holds.
  std::vector<ChatSample> samples(std::string_view line, ChatOmissions& omissions);

  // What the model reads before it writes the next reply.
  std::vector<int32_t> prompt(const std::vector<ChatMessage>& messages);

  // Unlike Tokenizer::decode(), this spells out every token.
  std::string spell(std::span<const int32_t> ids) const;

  // False after an error that was the renderer's end, and not only the conversation's fault.
  bool is_running() const { return child_.is_running(); }

  const Tokenizer& tokenizer() const { return *tokenizer_; }

 private:
  using Pieces = std::vector<std::string>;

  std::vector<int32_t> encode(const Pieces& pieces);
  void encode_continuation(std::string_view text, std::vector<int32_t>& ids);
  std::vector<int32_t> encode_after(const Pieces& prompt, const std::vector<int32_t>& prompt_ids, const Pieces& reply);

  std::unique_ptr<Tokenizer> tokenizer_;
  std::map<int32_t, std::string> added_;  // the tokens that are found in text before it is cut
  PythonChild child_;
  std::optional<int32_t> reply_end_;
};

// Puts --chat-template in the tokenizer's files, and starts on the template. Messages call the model by `name`.
std::unique_ptr<ChatEncoder> open_chat(TokenizerSpec& spec, const ChatOptions& options, const std::string& name);

}  // namespace weft
