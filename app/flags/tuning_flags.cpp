#include "app/flags/train_groups.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// The comma of a regular expression's {1,2} divides nothing.
std::vector<std::string> split_outside_braces(const std::string& text) {
  std::vector<std::string> pieces(1);
  bool in_braces = false;
  for (const char letter : text) {
    in_braces = letter == '{' || (in_braces && letter != '}');
    if (letter == ',' && !in_braces) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

// Names between commas. A flag that is given again adds to them, so that no pattern is lost in silence.
void add_names(Flags& flags, const std::string& flag, std::vector<std::string>& names, const std::string& help) {
  const auto add = [&names](const std::string& text) {
    for (const std::string& piece : split_outside_braces(text)) {
      const std::string name(trim(piece));
      if (name.empty()) throw InputError("has an empty name. Put one comma between names.");
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  };
  flags.add_custom(flag, add, [&names] { return join(names, ","); }, help);
}

}  // namespace

void declare_tuning(Flags& flags, TuningOptions& tuning) {
  flags.section("LoRA and freezing", Flags::Scope::job);
  flags.add("lora-rank", tuning.lora_rank, "Freeze the model, and train an adapter of this rank.", {1, limits::kWidth});
  flags.add("lora-alpha", tuning.lora_alpha,
            "The adapter's output is scaled by alpha / rank. By default 8, as in PEFT.", {1e-9, 1e9});
  flags.add("lora-dropout", tuning.lora_dropout, "Dropout on the adapter's inputs. By default 0.", kFraction);
  add_names(flags, "lora-targets", tuning.lora_targets,
            "The modules to adapt, such as q_proj,v_proj. By default all the blocks' linear layers.");
  add_names(flags, "freeze", tuning.freeze,
            "Globs or regular expressions, between commas. Parameters that match are not trained, and get no adapter.");
}

}  // namespace weft
