#pragma once

#include <nlohmann/json.hpp>

#include "core/file.hpp"
#include "families/config_keys.hpp"

namespace weft {

inline constexpr const char* kAdapterConfig = "adapter_config.json";

// PEFT's adapter_config.json.
class PeftConfig {
 public:
  // Throws InputError, which names the key, for whatever Weft would compute otherwise than PEFT.
  explicit PeftConfig(const Path& folder);

  // A path, a name on the Hub, or empty.
  std::string base_name() const { return keys().word("base_model_name_or_path", ""); }

  // Gives the base's spec this adapter. Throws InputError.
  void apply_to(ModelSpec& spec) const;

 private:
  ConfigKeys keys() const { return {json_, file_}; }

  std::string file_;
  nlohmann::json json_;
};

std::string write_peft_config(const ModelSpec& spec, const std::string& base);

}  // namespace weft
