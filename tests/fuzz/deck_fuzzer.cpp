// The name of a command, an input deck, and two lists that the deck may name, up to where the command would start its
// work. The deck's adapters and frozen names are tried on small models.
#include "app/command.hpp"
#include "app/flags/fairseq_flags.hpp"
#include "core/text.hpp"
#include "fuzz.hpp"
#include "interop/description.hpp"
#include "interop/tuning_choice.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

void try_tuning(const Flags& flags) {
  const auto list = [&](const char* name) { return flags.given(name) ? split(flags.value(name), ',') : Parts(); };
  TuningOptions options{.lora_targets = list("lora-targets"), .freeze = list("freeze")};
  if (options.lora_targets.empty() && options.freeze.empty()) return;
  if (flags.given("lora-rank")) options.lora_rank = parse_integer(flags.value("lora-rank"), {});
  bool suits_one = false;
  for (const char* arch : {"llama", "gpt2", "mixtral", "transformer"}) {
    ModelSpec model = model_with(arch, {"bytes"}, {6, 2, 1}).model;
    suits_one |= is_accepted([&] { apply_tuning(model, options); });
  }
  if (!suits_one) throw InputError("the deck's tuning suits no model");
}

}  // namespace

std::vector<Path> sources() {
  return {"app/flags"};
}

std::vector<Parts> seeds() {
  std::vector<Parts> all{
      {"prep", "\xEF\xBB\xBFtrainpref = 'a b' # text\r\nDestdir=\xE2\x80\x9Cx\xE2\x80\x9D\r\nonly_source\r\n\x1A"},
      {"eval", "data = d\npath = m.h5\ncontext-window = 8\nbatch-size = 1_000\n"},
      {"generate", "path = m\nbeam = 4\nnbest = 2\nlenpen = 0.6\nremove-bpe\n"},
      {"export", "path = a:b\nout = x\nformat = hf\nbf16 = yes\n"}};
  for (const char* more :
       {"arch = llama\ndata-weights = 0.7,0.3,0\nfreeze = embed_tokens,*norm\nvalid-choices = a.jsonl,b.jsonl\n",
        "arch = llama\nlora-rank = 8\nlora-targets = q_proj,.*v_proj\nshard-size = 4,2\n",
        "arch = mixtral\nexperts = 8\nexpert-parallel = 2\noptimizer = muon\nlr-scheduler = wsd\ndecay-updates = 2\n",
        "arch = transformer\nlang-pairs = en-de,en-fi\nlangs = en,de,fi\ndecoder-langtok\neval-bleu\n"
        "eval-bleu-args = {\"beam\": 5, \"max_len_a\": 1.2}\n"})
    all.push_back({"train", std::string("data = a:b:c\nlr = 1e-3\nbatch-size = 2\nmax-update = 9\n") + more});
  all.push_back({"train",
                 "data = a\nlr = 1\nbatch-size = 2\narch = transformer\nlang-pairs = pairs\nlang-dict = langs\n",
                 "en-de,\r\nen-fi\r\n",
                 "\xEF\xBB\xBF"
                 "en\nde\nfi\n"});
  for (const auto& [name, deck] : files_in(source_path("input"))) {
    const bool has_arch = ("\n" + deck).find("\narch") != std::string::npos;
    all.push_back({"train", (has_arch ? "data = d\n" : "data = d\nfinetune-from-model = m\n") + deck});
  }
  all.push_back({"plan", "nodes = 2\ndevice-memory = 32GiB\n" + all.back()[1]});
  return all;
}

void consume(const Parts& parts) {
  static const std::map<std::string, std::unique_ptr<Command> (*)()> commands{
      {"prep", make_prep_command},         {"train", make_train_command},   {"eval", make_eval_command},
      {"generate", make_generate_command}, {"export", make_export_command}, {"plan", make_plan_command}};
  const auto& [name, make] = *commands.find(commands.contains(parts[0]) ? parts[0] : "train");
  write("deck", parts[1]);
  write("pairs", parts[2]);
  write("langs", parts[3]);
  const std::unique_ptr<Command> command = make();
  Flags flags;
  FairseqFlags fairseq;
  command->declare(flags);
  fairseq.declare(flags, name);
  flags.parse({"--input", "deck"});
  fairseq.adapt(flags);
  command->check(flags);
  flags.shared_values();
  if (flags.has("freeze")) try_tuning(flags);
}

}  // namespace weft::fuzz
