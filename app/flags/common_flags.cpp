#include "app/flags/common_flags.hpp"

#include "app/flags/language_flags.hpp"
#include "core/limits.hpp"

namespace weft {

void declare_task(Flags& flags, std::string& task) {
  flags.add_one_of("task", task, {"translation", kMultilingualTask, "language_modeling"},
                   "fairseq's task. By default that of the arch.");
}

void check_task(Flags& flags, const std::string& task, const std::string& arch, bool translates) {
  if (!task.empty() && (task != "language_modeling") != translates) {
    throw InputError("--task {} does not go with the arch {}, which is for --task {}. Change one of them.", task, arch,
                     translates ? "translation" : "language_modeling");
  }
  const auto note = [&](bool used, std::vector<std::string> names, const std::string& when) {
    std::erase_if(names, [&](const std::string& name) { return !flags.has(name); });
    flags.note_unless(used, names, when);
  };
  note(translates,
       {"source-lang", "target-lang", "encoder-layers", "encoder-embed-dim", "encoder-ffn-embed-dim",
        "encoder-attention-heads", "encoder-normalize-before", "encoder-learned-pos", "max-source-positions",
        "share-all-embeddings"},
       "on a language model");
  note(!translates, {"tokens-per-sample", "sample-break-mode", "isolate-documents", "no-isolate-documents"},
       "in translation");
  const ModelSpec* preset = find_arch(arch);
  note(preset != nullptr && preset->decoder.embedding.positions == Positions::rotary, {"rope-theta"},
       "without rotary positions, as in --arch llama");
  note(preset == nullptr || !preset->decoder.blocks.front().mlp.gated, {"activation-fn"},
       fmt::format("with --arch {}, whose MLP is gated", arch));
}

void declare_arch(Flags& flags, ModelOptions& model, bool trains) {
  flags.add_one_of("arch,a", model.arch, arch_names(), "The model, whose sizes the flags below override.");
  const auto add_switch = [&](const std::string& name, const char* help) {
    if (flags.has(name)) return;
    std::optional<Value>& target = model.flags[name];
    flags.add_switch(
        name, [&target](bool on) { on ? void(target.emplace(true)) : target.reset(); },
        [&target] { return target.has_value(); }, help);
  };
  for_each_possible_field([&](const Field& field, const Value& value) {
    for (const Field::Switch& each : field.switches) add_switch(each.flag, each.help);
    if (field.help == nullptr || flags.has(field.flag()) || (field.for_training && !trains)) return;
    if (std::holds_alternative<bool>(value)) return add_switch(field.flag(), field.help);
    std::optional<Value>& target = model.flags[field.flag()];
    if (std::holds_alternative<std::string>(value))
      return flags.add_choice(field.flag(), target, field.choices, field.help);
    const auto set = [&target, field, is_real = std::holds_alternative<double>(value)](const std::string& text) {
      is_real ? target.emplace(parse_real(text, {field.least, field.most}))
              : target.emplace(parse_integer(text, {field.least}));
    };
    flags.add_custom(
        field.alias != nullptr ? field.flag() + "," + field.alias : field.flag(), set,
        [&target] { return target ? text_of(*target) : ""; }, field.help);
  });
}

std::vector<std::string> arch_flag_names() {
  Flags flags;
  ModelOptions model;
  declare_arch(flags, model, false);
  std::vector<std::string> names;
  for (const auto& [name, value] : flags.values(Flags::Scope::host)) names.push_back(name);
  return names;
}

void declare_batches(Flags& flags, BatchOptions& batches) {
  constexpr Bounds size{1, 1 << 30};
  flags.add("tokens-per-sample", batches.tokens_per_sample, "The sequence length: tokens in a sample.",
            {1, limits::kSequenceTokens});
  flags.add_choice(
      "sample-break-mode", batches.break_mode,
      Names<BreakMode>{{{"none", BreakMode::none},
                        {"complete", BreakMode::complete},
                        {"complete_doc", BreakMode::complete_doc},
                        {"eos", BreakMode::eos}}},
      "Where samples are cut: anywhere (none), between documents (complete, complete_doc) or after each (eos).");
  for (const bool isolates : {true, false}) {
    flags.add_switch(
        isolates ? "isolate-documents" : "no-isolate-documents",
        [&batches, isolates](bool on) {
          if (on || batches.isolate_documents == isolates)
            batches.isolate_documents = on ? std::optional(isolates) : std::nullopt;
        },
        [&batches, isolates] { return batches.isolate_documents == isolates; },
        isolates ? "Documents do not attend to each other. The default for conversations."
                 : "Documents see each other, and conversations are cut like any text.");
  }
  flags.add("batch-size,max-sentences", batches.batch_size,
            "Samples in a micro-batch. By default as many as --max-tokens allows.", size);
  flags.add("max-tokens", batches.max_tokens,
            "The most tokens in a micro-batch, counted with padding except in conversations. By default --batch-size "
            "decides, or 2048 or more for conversations.",
            size);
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
            "Ranks that share one copy of the model: node (HSDP), world (FSDP), 1 (DDP), another number, a list like "
            "4,2, or in training auto.");
}

void declare_base_model(Flags& flags, Path& base_model) {
  flags.add("base-model", base_model, "The base model of an adapter or a partly frozen checkpoint, if it has moved.");
}

void declare_tokenizer(Flags& flags, TokenizerOptions& options) {
  flags.section("Tokenizer", Flags::Scope::job);
  flags.add_one_of("bpe", options.bpe, {"none", "bytes", "gpt2", "sentencepiece", "hf"},
                   "How text becomes ids; none splits words on white space. By default the one stored, or none.");
  flags.section("Tokenizer", Flags::Scope::host);
  flags.add("gpt2-encoder-json", options.gpt2_encoder_json, "GPT-2's encoder.json.");
  flags.add("gpt2-vocab-bpe", options.gpt2_vocab_bpe, "GPT-2's vocab.bpe.");
  flags.add("sentencepiece-model", options.sentencepiece_model, "The .model file for --bpe sentencepiece.");
  flags.add("tokenizer-json", options.tokenizer_json, "The Hugging Face tokenizer.json for --bpe hf.");
  flags.add("eos-token", options.eos_token,
            "The end-of-text token, in place of the one that the tokenizer's files name.");
}

}  // namespace weft
