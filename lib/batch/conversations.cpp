#include "batch/conversations.hpp"

#include "batch/batching.hpp"
#include "core/activity.hpp"

namespace weft {

void for_each_conversation(const Corpus& corpus, const std::function<void(const Conversation&)>& visit) {
  constexpr int64_t kStep = 1 << 16;
  std::vector<uint8_t> marks;
  Range held;
  bool any_scored = false;
  for_each_document(corpus, [&](Range tokens, int64_t document) {
    Conversation conversation{document, tokens};
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      if (token >= held.end) {
        held = {token, std::min(token + kStep, corpus.info().tokens)};
        marks.resize(held.size());
        corpus.read_scored(held.begin, marks);
        activity::tick();
      }
      if (marks[token - held.begin] == 0) continue;
      conversation.length = token - tokens.begin;
      conversation.marks_first |= token == tokens.begin;
      conversation.scored += token > tokens.begin ? 1 : 0;
    }
    any_scored |= conversation.scored > 0;
    visit(conversation);
  });
  if (any_scored) return;
  throw InputError(
      "{} has no token that counts in the loss. Set /scored to 1 for those that do. A document's first token cannot "
      "count, since nothing predicts it.",
      corpus.info().path.string());
}

}  // namespace weft
