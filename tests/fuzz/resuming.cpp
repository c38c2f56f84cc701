#include "resuming.hpp"

#include "batch/corpus_mix.hpp"
#include "checkpoint/folder/catalog.hpp"
#include "checkpoint/folder/retention.hpp"
#include "fuzz.hpp"
#include "resume/blame.hpp"
#include "resume/way_back.hpp"
#include "run/update.hpp"

namespace weft::fuzz {
namespace {

// One document of zeros.
class Zeros final : public Corpus {
 public:
  explicit Zeros(uint64_t digest) : info_{.tokens = 40, .documents = 1, .vocabulary = {2, 1}, .digest = digest} {}

  const CorpusInfo& info() const override { return info_; }
  void read_tokens(int64_t /*first*/, std::span<int32_t> ids) const override { std::ranges::fill(ids, 0); }
  void read_offsets(int64_t first, std::span<int64_t> offsets) const override {
    for (int64_t& offset : offsets) offset = first++ * info_.tokens;
  }

 private:
  CorpusInfo info_;
};

// With the weights that were saved, where they can be had, since only then do the credits count.
void resume_mix(const std::vector<CorpusPlace>& places) {
  const Zeros first(places.front().digest);
  const Zeros last(places.back().digest);
  const auto weight = [](const CorpusPlace& place) { return std::max(static_cast<double>(place.weight), 1.0); };
  CorpusMix mix({{&first, weight(places.front())}, {&last, weight(places.back())}},
                {.tokens_per_sample = 4, .batch_size = 3});
  mix.resume({1, 0}, places, 1);
  MicroBatch batch;
  mix.load(batch, 1, 2);
  require(batch.tokens() > 0 && batch.tokens() <= mix.limits().tokens, "a mix goes on from any places");
  mix.places_before({2, 0});
}

void train(Progress& progress) {
  for (int update = 0; update < 2; ++update) {
    const Update next = Update::after(progress);
    require(!next.batches.empty() && next.batches.begin >= 0, "the next update has a place in the data");
    passed_over(progress, next);
    next.mark_done(progress);
    ++progress.updates;
    progress.loss_trend.add(1);
    progress.spikes.follow(progress.work(), 1, progress.loss_trend);
    progress.loss_scale.after_clean_step({}, progress.batches_per_update);
    note_update(progress, next, update == 1, {});
  }
}

void go_back(const TrainOptions& options, const LaunchFacts& facts, CheckpointHeader run) {
  const std::optional<Blame> blame = decide_blame(run.progress, std::nullopt, INT32_MAX);
  decide_blame(run.progress, Update::after(run.progress), options.max_rewinds);
  // As many updates are skipped again, one by one.
  if (!blame || !blame->back_to || run.progress.course.skip_updates > 1000) return;
  run.progress.rewinds = blame->rewinds;
  const WayBack way{.from = run, .work = *blame->back_to};
  if (!is_open(way, facts)) return;
  const std::vector<FolderView> folders = folders_on(way, facts);
  is_accepted([&] { decide_return(options, facts, way, newest_save(folders) ? facts.newest : std::nullopt); });
}

}  // namespace

void resume_from(const CheckpointHeader& header, const Path& folder) {
  if (!header.progress.corpora.empty()) resume_mix(header.progress.corpora);

  TrainOptions options;
  options.on_divergence = OnDivergence::rewind;
  if (header.option("lr-scheduler") == "wsd")
    options.schedule = {.lr_scheduler = "wsd", .max_update = 1000, .decay_updates = 10};
  const FolderView view{folder, "host", 0, Catalog(folder).files()};
  LaunchFacts facts{header, {folder_from_message(to_message(view))}, header};
  facts.fresh.progress = {.epoch_batches = 7, .batches_per_update = 2};
  CheckpointHeader run = header;
  is_accepted([&] { run = decide_launch(options, facts).header; });

  train(run.progress);
  go_back(options, facts, run);
  run.lineage.advance(1, 0);
  set_fallbacks(options, false, run);
  decide_retention({.keep_interval_updates = 1, .keep_best_checkpoints = 1},
                   {view.files, SaveRecord::of(run), {kLastCheckpoint}, {}, Soundness::of(run.progress, false)});
}

}  // namespace weft::fuzz
