#include "app/common_flags.hpp"

#include "core/limits.hpp"

namespace weft {

void declare_task(Flags& flags, std::string& task) {
  flags.add_one_of("task", task, {"translation", "language_modeling"}, "By default that of the arch.");
}

void check_task(Flags& flags, const std::string& task, const std::string& arch, bool translates) {
  if (!task.empty() && (task == "translation") != translates) {
    throw InputError("--task {} does not go with the arch {}, which is for --task {}. Change one of them.", task, arch,
                     translates ? "translation" : "language_modeling");
  }
  const auto note = [&](bool used, std::vector<std::string> names, const char* when) {
    std::erase_if(names, [&](const std::string& name) { return !flags.has(name); });
    flags.note_unless(used, names, when);
  };
  note(translates,
       {"source-lang", "target-lang", "encoder-layers", "encoder-embed-dim", "encoder-ffn-embed-dim",
        "encoder-attention-heads", "encoder-normalize-before", "encoder-learned-pos", "max-source-positions",
        "share-all-embeddings"},
       "on a language model");
  note(!translates, {"tokens-per-sample", "sample-break-mode"}, "in translation");
  note(arch == "llama", {"rope-theta"}, "without --arch llama");
  note(arch != "llama", {"activation-fn"}, "with --arch llama, which has SwiGLU");
}

void declare_arch(Flags& flags, ModelOptions& model) {
  flags.add_one_of("arch,a", model.arch, arch_names(), "The model, whose sizes the flags below override.");
  flags.add("decoder-layers", model.layers, "Blocks.", kPositive);
  flags.add("decoder-embed-dim", model.width, "The model's width.", kPositive);
  flags.add("decoder-ffn-embed-dim", model.ffn_width, "The feed-forward layers' width.", kPositive);
  flags.add("decoder-attention-heads", model.heads, "Heads, which must divide the width.", kPositive);
  flags.add("decoder-kv-heads", model.kv_heads, "Heads of keys and values. By default one for each head.", kPositive);
  flags.add("rope-theta", model.rope_theta, "llama: the base of the rotary positions. By default 10000.", {1});
  flags.add("decoder-input-dim", model.input_width, "The token table's width.", kPositive);
  flags.add("decoder-output-dim", model.output_width, "The vocabulary projection's width.", kPositive);
  flags.add("decoder-normalize-before", model.normalize_before, "Pre-norm, as in every arch but transformer_lm.");
  flags.add("decoder-learned-pos", model.learned_positions, "Learned positions, not sinusoids.");
  flags.add("no-token-positional-embeddings", model.no_positions, "No positions at all.");
  flags.add("no-decoder-final-norm", model.no_final_norm, "No norm after the last pre-norm block.");
  flags.add("layernorm-embedding", model.embedding_norm, "A norm after the embeddings.");
  flags.add("no-scale-embedding", model.no_scale_embedding, "Do not multiply embeddings by the root of the width.");
  flags.add("share-decoder-input-output-embed", model.tied, "One table for tokens in and out.");
  flags.add_choice("activation-fn", model.activation, activation_names(), "gelu_accurate is the tanh form.");
  flags.add("max-target-positions", model.max_positions, "The longest sample. By default --tokens-per-sample.",
            kPositive);
  EncoderOptions& encoder = model.encoder;
  flags.add("encoder-layers", encoder.layers, "The encoder's blocks.", kPositive);
  flags.add("encoder-embed-dim", encoder.width, "Its width.", kPositive);
  flags.add("encoder-ffn-embed-dim", encoder.ffn_width, "Its feed-forward layers' width.", kPositive);
  flags.add("encoder-attention-heads", encoder.heads, "Its heads.", kPositive);
  flags.add("encoder-normalize-before", encoder.normalize_before, "Pre-norm in the encoder.");
  flags.add("encoder-learned-pos", encoder.learned_positions, "Learned positions in the encoder.");
  flags.add("max-source-positions", encoder.max_positions, "The longest source. By default 1024.", kPositive);
  flags.add("share-all-embeddings", model.share_all_embeddings, "One table for source, target and output.");
}

std::vector<std::string> arch_flag_names() {
  Flags flags;
  ModelOptions model;
  declare_arch(flags, model);
  std::vector<std::string> names;
  for (const auto& [name, value] : flags.values(Flags::Scope::host)) names.push_back(name);
  return names;
}

void declare_batches(Flags& flags, BatchOptions& batches) {
  constexpr Bounds size{1, 1 << 30};
  flags.add("tokens-per-sample", batches.tokens_per_sample, "The length of a sample.", {1, limits::kSequenceTokens});
  flags.add_choice("sample-break-mode", batches.break_mode,
                   Names<BreakMode>{{{"none", BreakMode::none},
                                     {"complete", BreakMode::complete},
                                     {"complete_doc", BreakMode::complete_doc},
                                     {"eos", BreakMode::eos}}},
                   "Where samples are cut.");
  flags.add("batch-size,max-sentences", batches.batch_size, "Samples in a micro-batch.", size);
  flags.add("max-tokens", batches.max_tokens, "Samples in a micro-batch times the longest of them.", size);
  flags.add("required-batch-size-multiple", batches.required_batch_size_multiple,
            "Larger micro-batches are cut to a multiple of this many samples.", size);
}

void declare_precision(Flags& flags, DType& chosen, const std::string& help) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const auto set = [&chosen, dtype](bool on) {
      if (on && chosen != DType::f32 && chosen != dtype) throw InputError("cannot go with --{}.", name_of(chosen));
      if (on || chosen == dtype) chosen = on ? dtype : DType::f32;
    };
    flags.add_switch(
        name_of(dtype), set, [&chosen, dtype] { return chosen == dtype; },
        fmt::format("{} {}.", help, dtype == DType::bf16 ? "bfloat16" : "float16"));
  }
}

void declare_device(Flags& flags, BackendOptions& backend) {
  flags.add_one_of("device", backend.device, {"auto", "cpu", "cuda"}, "auto takes GPUs if every rank has one.");
  flags.add_switch(
      "cpu", [&backend](bool on) { backend.device = on ? "cpu" : backend.device; },
      [&backend] { return backend.device == "cpu"; }, "The same as --device cpu.");
  flags.add("threads", backend.threads, "Threads per rank. 0 takes OMP_NUM_THREADS, or the rank's share of the cores.",
            {0, limits::kThreads});
}

void declare_placement(Flags& flags, BackendOptions& backend, std::string& shard_size) {
  declare_device(flags, backend);
  flags.add("shard-size", shard_size,
            "Ranks per copy of the model: node, world, a number, a list like 4,2, or in training auto.");
}

}  // namespace weft
