#include "app/flags/train_groups.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

// A flag that is given again adds to them, so that no group's rate is lost in silence.
void add_scales(std::map<ParameterGroup, double>& scales, const std::string& text) {
  const Names<ParameterGroup> names = parameter_group_names();
  for (const std::string& piece : split(text, ',')) {
    const size_t equals = piece.find('=');
    const std::optional<ParameterGroup> group = names.find(trim(std::string_view(piece).substr(0, equals)));
    if (!group || equals == std::string::npos)
      throw InputError("is not like embeddings=4,vectors=0.5. The groups are {}.", names.list());
    scales[*group] = parse_real(std::string(trim(std::string_view(piece).substr(equals + 1))), {0, 1e6});
  }
}

std::string show_scales(const std::map<ParameterGroup, double>& scales) {
  std::vector<std::string> pieces;
  pieces.reserve(scales.size());
  for (const auto& [group, scale] : scales)
    pieces.push_back(fmt::format("{}={}", parameter_group_names().of(group), scale));
  return join(pieces, ",");
}

}  // namespace

void declare_optimizer(Flags& flags, SolverOptions& solver) {
  using Kind = OptimizerOptions::Kind;
  OptimizerOptions& optimizer = solver.optimizer;
  flags.section("Optimizer", Flags::Scope::job);
  flags.add_choice("optimizer", optimizer.kind,
                   Names<Kind>{{{"adam", Kind::adam}, {"cpu_adam", Kind::cpu_adam}, {"muon", Kind::muon}}},
                   "adam is fairseq's AdamW, and cpu_adam is PyTorch's, on any device. muon trains the blocks' "
                   "matrices, and leaves the rest to AdamW.");
  const auto set_betas = [&optimizer](const std::string& text) {
    const std::vector<double> betas = parse_reals(text, {0, 1 - 1e-9});
    if (betas.size() != 2) throw InputError("is not a pair. Write it like '(0.9,0.98)'.");
    optimizer.beta1 = betas[0];
    optimizer.beta2 = betas[1];
  };
  flags.add_custom(
      "adam-betas", set_betas, [&optimizer] { return show_reals({optimizer.beta1, optimizer.beta2}); },
      "Adam's two decay rates.");
  flags.add("adam-eps", optimizer.epsilon, "Adam's epsilon.", {1e-30, 1});
  flags.add("muon-momentum", optimizer.muon_momentum, "Muon's Nesterov momentum.", kFraction);
  flags.add("weight-decay,wd", optimizer.weight_decay, "Decoupled weight decay, as in AdamW.");
  flags.add_choice("weight-decay-on", optimizer.decays_vectors, Names<bool>{{{"all", true}, {"matrices", false}}},
                   "What decays. matrices leaves out norms' gains and biases. By default all, or matrices with muon.");
  flags.add_custom(
      "lr-scale", [&optimizer](const std::string& text) { add_scales(optimizer.lr_scales, text); },
      [&optimizer] { return show_scales(optimizer.lr_scales); },
      "Factors on --lr, like embeddings=4,vectors=0.5. The groups are " + parameter_group_names().list() + ".");
  flags.add("clip-norm", solver.clip_norm, "Clip the gradient to this norm; 0 is no limit.");
}

void check_optimizer(Flags& flags, OptimizerOptions& optimizer) {
  optimizer.decays_vectors = optimizer.decays(ParameterGroup::vectors);
  flags.note_unless(optimizer.is_muon(), {"muon-momentum"}, "without --optimizer muon");
  flags.note_unless(optimizer.weight_decay > 0, {"weight-decay-on"}, "without --weight-decay");
}

}  // namespace weft
