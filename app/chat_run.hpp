#pragma once

#include "app/flags/flags.hpp"
#include "chat/chat_encoder.hpp"

namespace weft {

class LoadedModel;
struct BeamOptions;

void declare_chat_template(Flags& flags, ChatOptions& options);

// The flags of `weft generate --chat`.
struct ChatFlags {
  bool is_on = false;
  bool keeps_history = false;  // always, at a terminal
  std::optional<std::string> system;
  ChatOptions options;

  void declare(Flags& flags);
  void check(const Flags& flags, BeamOptions& search) const;
};

// Collective. Replies to each line of standard input. Only rank 0 needs Python. Messages call the model by `path`.
void chat(LoadedModel& loaded, const ChatFlags& flags, const BeamOptions& search, const Path& path);

}  // namespace weft
