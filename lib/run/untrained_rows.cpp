#include "run/untrained_rows.hpp"

#include <set>

#include "core/activity.hpp"
#include "core/folder.hpp"
#include "interop/hf_folder.hpp"
#include "interop/peft_config.hpp"
#include "interop/tensor_place.hpp"
#include "tokenize/special_tokens.hpp"

namespace weft {
namespace {

constexpr const char* kCure =
    "Train the table: leave out --lora-rank, and let --freeze name only other parameters, as --freeze layers does. An "
    "adapter can then start from that run's export.";

// Only a folder leaves rows untrained. A checkpoint has them all.
std::set<int32_t> new_ids_of(const TrainOptions& options) {
  const Path& path = options.finetune_from_model;
  const std::optional<ModelDescription>& start = options.start_model;
  if (!start || !is_pretrained(start->tokenizers.target)) return {};
  if (!is_present(path / kHfConfig) && !is_present(path / kAdapterConfig)) return {};
  const std::vector<int32_t> named = new_token_ids(*start);
  std::set<int32_t> ids(named.begin(), named.end());
  const ModelSpec stored = read_hf_config(start->tokenizers.target.files.at(kHfConfig), kHfConfig);
  for (int64_t id = stored.decoder.vocabulary.size; id < start->model.decoder.vocabulary.size; ++id)
    ids.insert(static_cast<int32_t>(id));
  return ids;
}

std::optional<int32_t> first_of(const std::set<int32_t>& wanted, const Corpus& corpus, const World& world) {
  constexpr int64_t kRunSize = 1 << 20;
  std::vector<int32_t> ids;
  int64_t turn = 0;
  for (const Range run : split_range({0, corpus.info().tokens}, kRunSize)) {
    if (turn++ % world.size() != world.rank()) continue;
    ids.resize(run.size());
    corpus.read_tokens(run.begin, ids);
    const auto found = std::ranges::find_if(ids, [&](int32_t id) { return wanted.contains(id); });
    if (found != ids.end()) return *found;
    activity::tick();
  }
  return std::nullopt;
}

}  // namespace

void check_new_tokens_can_be_learnt(const TrainOptions& options, const ModelSpec& model, const Split& train,
                                    const World& world) {
  if (!model.tuning.freezes(kTokenTable)) return;
  const std::set<int32_t> ids = new_ids_of(options);
  if (ids.empty()) return;
  if (model.encoder) {
    if (ids.size() == 1) return;  // a language's token is given to the model, which need not choose it
    throw InputError("{} tokens or languages are new, and would share one frozen row of the token table. {}",
                     ids.size(), kCure);
  }
  for (const Corpus* corpus : train.targets()) {
    const std::optional<int32_t> id = first_of(ids, *corpus, world);
    if (!id) continue;
    throw InputError("{} has the new token with the id {}, which cannot be learnt while the token table is frozen. {}",
                     corpus->info().path.string(), *id, kCure);
  }
}

}  // namespace weft
