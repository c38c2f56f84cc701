#pragma once

#include "families/config_keys.hpp"
#include "families/initial_weights.hpp"
#include "model/fields.hpp"

namespace weft {

// How transformers stores a family's models.
struct HfFormat {
  struct Type {
    std::string model_type;
    std::string with_head;  // its two classes
    std::string without_head;
  };

  // How a tensor holds all the projections of one matmul: end to end, or each head's query, key and value in turn.
  enum class Fusion { none, stacked, by_head };

  // A module's name after "decoder." or "decoder.layers.N.", and the same in a file. * is an expert's number.
  struct Module {
    std::string_view weft;
    std::string_view stored;
    Fusion fusion = Fusion::none;
  };

  std::vector<Type> types;
  Vocabulary vocabulary;  // of a config that gives none

  // `spec` starts as the family's first arch. Sizes that are left at 0 are completed.
  void (*read_config)(ModelSpec& spec, const ConfigKeys& keys);
  nlohmann::json (*write_config)(const ModelSpec& spec);

  std::string body;    // begins every name but the head's, unless the file was saved without the head
  std::string blocks;  // comes before a block's number
  std::vector<Module> modules;
  bool transposed = false;  // the blocks' matrices are [In, Out]
  std::string output_table = "lm_head.weight";

  // Of encoder-decoders, which list no modules, since their names are Weft's.
  bool has_logits_bias = false;
  bool loads_sinusoids = false;  // from the weights, if they are there
  double layerdrop = 0;          // of a config that gives none
};

// All that tells one kind of model from another. Each family is one file in this folder, listed in family.cpp.
struct Family {
  std::string name;
  std::vector<ModelSpec> archs;  // what --arch gives, before the flags and complete()
  Initializer (*initializer)(const ModelSpec& spec, const Parameter& parameter);
  std::optional<HfFormat> hf;

  void (*check)(const ModelSpec& spec) = nullptr;  // throws InputError for flags that the arch does not allow
  bool runs_in_fairseq = false;
  bool eos_starts_prompts = false;      // if the tokenizer has no start token
  bool drops_long_samples = false;      // in a language model's training, unasked
  bool has_spare_ids = true;            // its vocabulary may be larger than its tokenizer's
  bool starts_with_last_token = false;  // of the target, which may be its language
};

const std::vector<Family>& families();
const Family& family_of(const ModelSpec& spec);  // throws InputError

std::vector<std::string> arch_names();
const ModelSpec* find_arch(const std::string& name);  // null if there is none

// A stack of blocks that are alike. With an MLP of width 0, that follows the stack's.
StackSpec sized(StackSpec stack, int64_t layers, int64_t width, int64_t heads, int64_t mlp_width = 0);

struct ModelOptions {
  std::string arch;
  SpecFlags flags;

  bool translates() const { return find_arch(arch) != nullptr && find_arch(arch)->encoder; }
};

// Throws InputError for an unknown arch, or sizes that cannot work. An encoder reads `source`, or else `vocabulary`.
ModelSpec configure_model(const ModelOptions& options, const Vocabulary& vocabulary, int64_t tokens_per_sample,
                          const std::optional<Vocabulary>& source = {});

// The model in the file `name`, for further training without --arch. The flags may set its dropout, its tunable
// fields, and its longest sample unless positions are learned. Throws InputError if they would make it another model.
ModelSpec adopt_model(const ModelSpec& stored, const SpecFlags& flags, int64_t tokens_per_sample,
                      const std::string& name);

// Reads what to_json() wrote. A key that is absent has its value in the family's first arch, so files outlive new
// fields. Throws InputError, or the JSON library's exception.
ModelSpec spec_from_json(const std::string& text);

}  // namespace weft
