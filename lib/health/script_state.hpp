#pragma once

#include <map>
#include <string>
#include <vector>

namespace weft {

inline constexpr const char* kScriptVariable = "WEFT_LAUNCH";

// What a job script carries from one launch to the next, and hands to the ranks in $WEFT_LAUNCH. The script does not
// read it. It begins as a word that no other script has, and `weft after-failure` writes the later ones.
struct ScriptState {
  std::string script;  // that word. Empty if no job script has started this process.
  int launch = 1;
  double seconds = 0;  // that the script had run before this launch

  // These keep a run as it began, if it starts again before its first save. All are 0 in the first launch.
  int first_ranks = 0;
  int threads = 0;
  int allocated_hosts = 0;

  // Hosts go by the names that the script has for them.
  std::vector<std::string> left_out;  // of this launch
  std::vector<std::string> suspects;  // of the last incident
  std::vector<std::string> unfit;     // they have computed wrongly, and are never used again
  std::map<std::string, int> incidents_by_host;
  std::string record;  // the last incidents, for the copies of the save folder that the script does not see

  static ScriptState parse(const std::string& text);  // throws InputError
  std::string text() const;                           // one line
  std::string launch_id() const;
};

// This process's. The first call, which must come before any thread starts, takes the variable out of the environment,
// so that no child of a rank is taken for a rank.
const ScriptState& script_state();

// $WEFT_RESTARTS. Throws InputError.
int restart_limit();

}  // namespace weft
