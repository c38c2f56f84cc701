#pragma once

#include "interop/export.hpp"
#include "interop/tensor_files.hpp"

// transformers' encoder-decoders, in and out. Their weights have fairseq's names, but for the tables and the head.
namespace weft {

// `body_prefix` is the format's, or empty. A tied table is looked for under each of its names, if there are `tensors`.
TensorPlace hf_pair_place(const ModelSpec& spec, const Parameter& parameter, const std::string& body_prefix,
                          const TensorFiles* tensors = nullptr);

// Gives the head a bias if the files have a final_logits_bias that is not zero.
void read_logits_bias(ModelSpec& spec, const TensorFiles& tensors);

// The tensors that are no parameters, and change nothing. Throws InputError if the files have a table of sinusoids that
// is not the one that Weft computes.
std::vector<std::string> spare_pair_tensors(const ModelSpec& spec, const TensorFiles& tensors,
                                            const std::string& body_prefix);

// The other names that a file may have for the decoder's token table.
std::vector<std::string> hf_pair_aliases(const ModelSpec& spec, const std::string& body_prefix);

// Throws InputError if the config that a model came with asks for a way of training that Weft lacks.
void check_trainable(const ModelSpec& spec, const TokenizerSpec& tokenizer);

// Sets the LayerDrop of "encoder" or "decoder" to 0 in that config, and so in the run's exports.
void turn_off_layerdrop(ModelDescription& description, const std::string& side);

// The decoder's first input in training and scoring. Without one, that is the target's last token.
std::optional<int32_t> decoder_start(const ModelSpec& spec);

// A translation model as one of the family that comes nearest. Whether that can express it shows in its config.
ModelDescription in_hf_family(ModelDescription description);

// The config that the export of a translation model starts from, unless it came with one.
nlohmann::json fresh_pair_config(const ModelDescription& description);

// Adds to the plan of a decoder's export what a translation model needs.
void complete_pair_export(ExportPlan& plan, const ModelDescription& description);

}  // namespace weft
