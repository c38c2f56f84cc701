#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft {

// What is trained of a model, if not all of it: a LoRA adapter, or the parameters that --freeze leaves.
//
// In the two lists, a name with * for its block's number stands for that name in every block of its stack,
// and likewise for an expert's.
struct Tuning {
  int64_t rank = 0;  // 0 if there is no adapter
  double alpha = 8;
  float dropout = 0;
  std::vector<std::string> targets;  // modules, such as decoder.layers.*.fc1

  // Where transformers has one module for q, k and v, or for gate and up, they share the A of the first.
  bool fuses_attention = false;
  bool fuses_mlp = false;

  std::vector<std::string> frozen;  // parameters. With an adapter all else is frozen, and this is empty.

  bool has_adapter() const { return rank > 0; }
  bool is_partial() const { return has_adapter() || !frozen.empty(); }
  double scale() const { return alpha / static_cast<double>(rank); }

  bool adapts(const std::string& module) const;
  bool freezes(const std::string& base_parameter) const;

  // The module whose A this module's B multiplies, and that A's name.
  std::string owner_of_a(const std::string& module) const;
  std::string a_of(const std::string& module) const;

  friend bool operator==(const Tuning&, const Tuning&) = default;
};

// [rank, inputs] and [outputs, rank].
inline std::string lora_a(const std::string& module) {
  return module + ".lora_A.weight";
}
inline std::string lora_b(const std::string& module) {
  return module + ".lora_B.weight";
}

// decoder.layers.*.fc1 for decoder.layers.3.fc1. A name outside the blocks stays as it is.
std::string in_any_block(const std::string& name);
std::string in_any_expert(const std::string& name);

}  // namespace weft
