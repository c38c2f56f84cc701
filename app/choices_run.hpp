#pragma once

#include "app/loaded_model.hpp"

namespace weft {

// `weft eval --choices`.
struct ChoiceFlags {
  bool is_on = false;
  bool prints_scores = false;

  void declare(Flags& flags);
  void check(Flags& flags, const Path& data) const;
};

// Collective. Scores the items of the file that stands for DATA. Of `batches`, only the two sizes count.
void evaluate_choices(const ChoiceFlags& choices, ModelFlags model, const BatchOptions& batches,
                      const Path& metrics_file, const Job& job);

}  // namespace weft
