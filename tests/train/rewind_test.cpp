// --on-divergence rewind, and going back after a faulty rank, in real runs. RewindOnDevice also runs on the emulator.

#include <csignal>

#include "health/abort.hpp"
#include "health/incident.hpp"
#include "interop/safetensors.hpp"
#include "support/sanitizers.hpp"
#include "support/saving.hpp"
#include "telemetry/account.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kRewind = " --on-divergence rewind ";

class Rewind : public SavingTest {
 protected:
  void SetUp() override {}

  std::vector<Incident> incidents(const std::string& name) const { return read_record(dir_ / name).incidents; }

  // The model `model` is that of the folder `start`, but for one row of embeddings, which overflows.
  void poison_embedding(const std::string& format, const std::string& table, int64_t row) const {
    succeed("export --path start/checkpoint_last.h5 --out model " + format);
    const Path path = dir_ / "model/model.safetensors";
    std::string model = read_file(path);
    const std::vector<float> huge(24, 3e38F);
    std::vector<float> before(24);
    Safetensors(path).read(table, row * 24, before);
    model.replace(model.find(reinterpret_cast<const char*>(before.data()), 0, 96), 96,
                  reinterpret_cast<const char*>(huge.data()), 96);
    write_file(path, model);
  }

  // The reference, which needs no rewind: it stops before the update, and is told to skip it. Returns its hash.
  std::string skipping(const std::string& command, int64_t update, const std::string& layout = "1") const {
    succeed(fmt::format("{} --save-dir skipping --max-update {}", command, update - 1), layout);
    succeed(command + " --save-dir skipping --skip-updates 1", layout);
    return final_hash("skipping");
  }

  int64_t blamed_update(const std::string& name) const {
    const std::vector<Incident> all = incidents(name);
    EXPECT_EQ(all.size(), 1);
    EXPECT_EQ(all.at(0).kind, Incident::Kind::bad_data);
    EXPECT_THAT(all.at(0).hosts, testing::IsEmpty());
    return all.at(0).update.value();
  }

  // Only one line has the letter a.
  void prepare_overflow() const {
    write_file(dir_ / "train.txt", sample_text(20, 1) + "rare\n" + sample_text(20, 3));
    succeed("prep --bpe bytes --trainpref train.txt --destdir data");
    succeed(to_update(1, "start"));
    poison_embedding("", "decoder.embed_tokens.weight", 'a');
  }

  // A model has learnt one line by heart, so its gradients are tiny, and the rate is huge. One line has an odd word.
  // Its update is finite, but throws the weights out, and the run diverges some updates later.
  void prepare_wreck() const {
    constexpr size_t kLine = 30;
    std::string clean;
    for (int line = 0; line < 50; ++line) clean += "w0 w1 w2 w3 w4 w5 w6 w7 w8 w9\n";
    write_file(dir_ / "train.txt",
               clean.substr(0, 40 * kLine) + "w0 w1 w2 odd w4 w5 w6 w7 w8 w9\n" + clean + clean.substr(0, 9 * kLine));
    write_file(dir_ / "clean.txt", clean + clean);
    write_file(dir_ / "valid.txt", clean.substr(0, 60));
    succeed("prep --trainpref train.txt --validpref valid.txt --destdir data");
    succeed("prep --trainpref clean.txt --validpref valid.txt --srcdict data/dict.txt --destdir clean");
    succeed(on("clean") + " --device cpu --lr 0.03 --max-update 150 --adam-betas 0.9,0.9 --save-dir start");
  }

  std::string on(const std::string& data) const {
    return "train " + data + " --arch " + arch_ +
           " --decoder-layers 1 --decoder-embed-dim 24 --decoder-ffn-embed-dim 40 "
           "--decoder-attention-heads 2 --dropout 0 --attention-dropout 0 --tokens-per-sample 16 --batch-size 1 "
           "--batches-per-update 2 --threads 1 --no-epoch-checkpoints --reproducible ";
  }

  std::string wreck(const std::string& data = "data") const {
    return on(data) + device_flags() +
           " --lr 1000 --adam-eps 1 --max-update 42 --finetune-from-model start/checkpoint_last.h5 ";
  }

  // Rank 1 is wrong from that update on.
  void meet_faulty_rank(const std::string& command, int update) const {
    Words faulty = weft_command(command, "2x1");
    faulty.at(3) = WEFT_FAULTY_PROGRAM;
    Process job(faulty, {dir_.path(), {fmt::format("WEFT_FAULT=1 forward {} 1000 6", update)}});
    EXPECT_EQ(job.finish().exit_code, kExitFault);
  }

  // As on a host that has been given only that one.
  void keep_only(const std::string& checkpoint) const {
    for (const std::string& name : files_in("run")) {
      if (name.ends_with(".h5") && name != checkpoint) fs::remove(dir_ / "run" / name);
    }
  }

  std::string arch_ = "transformer_lm_gpt2_tiny";
};

class RewindOnDevice : public Rewind {};

TEST_F(RewindOnDevice, OnePoisonedBatchIsPassedOverAndCalledBadData) {
  prepare_overflow();
  const std::string command = to_update(9999, "run", "--finetune-from-model model --max-epoch 1 ");
  EXPECT_THAT(succeed(command + kRewind, "1x2").output,
              AllOf(HasSubstr("bad data, not bad hardware"), Not(HasSubstr("went back"))));
  EXPECT_EQ(final_hash("run"), skipping(command, blamed_update("run")));
  EXPECT_THAT(incidents("run").at(0).cause, HasSubstr("bad data, not bad hardware"));
  const std::string text = "run/passed-over/" + files_in("run/passed-over").at(0);
  EXPECT_THAT(incidents("run").at(0).action, HasSubstr(text));
  EXPECT_THAT(read_file(dir_ / text), HasSubstr("rare"));
  for (const auto& [name, version] : {std::pair{"run", 5}, {"skipping", 1}})
    EXPECT_EQ(hdf5::Archive::open(dir_ / name / "checkpoint_last.h5").get_int("/", "format_version"), version);
}

TEST_F(RewindOnDevice, AFiniteBatchThatWrecksTheWeightsIsFoundBehindLaterSaves) {
  prepare_wreck();
  const std::string saves = "--save-interval-updates 1 --keep-interval-updates 1 ";
  const std::string log = succeed(wreck() + kRewind + saves + "--save-dir run", "1x2").output;
  const int64_t update = blamed_update("run");
  EXPECT_THAT(log, AllOf(HasSubstr(fmt::format("date from update {}. An audit has repeated", update)),
                         HasSubstr("resuming from run/")));
  EXPECT_EQ(final_hash("run"), skipping(wreck() + saves, update));
  EXPECT_THAT(read_file(dir_ / "run/passed-over" / files_in("run/passed-over").at(0)), HasSubstr("odd"));
  EXPECT_GT(header_of("run/abandoned-1/checkpoint_last.h5").progress.updates, update);
  EXPECT_THAT(files_in("run"), Not(Contains(HasSubstr("spare"))));
  const Progress ended = header_of("run/checkpoint_last.h5").progress;
  const Progress expected = header_of("skipping/checkpoint_last.h5").progress;
  EXPECT_EQ(ended.best_score, expected.best_score);
  EXPECT_EQ(ended.stale_validations, expected.stale_validations);
  EXPECT_EQ(header_of("run/checkpoint_best.h5").score, ended.best_saved_score);
}

TEST_F(Rewind, TheHashIsTheSameWithAnySavesStopsAndLayouts) {
  prepare_wreck();
  const std::string command = wreck() + kRewind + "--disable-validation ";
  succeed(command + "--no-save --save-dir none --metrics-file none/metrics.jsonl");
  EXPECT_THAT(succeed(command + "--save-dir rare --save-interval 9").output, Not(HasSubstr("resuming from")));
  EXPECT_EQ(final_hash("rare"), final_hash("none"));
  const int64_t update = blamed_update("rare");

  // A run that has stopped for the divergence, and is then given the flag.
  EXPECT_EQ(run(wreck() + "--disable-validation --save-dir late --save-interval-updates 7").exit_code, kExitFailure);
  succeed(command + "--save-dir late", "2x1");
  EXPECT_EQ(final_hash("late"), final_hash("none"));

  const std::string killed =
      command + "--save-dir killed --save-interval-updates 2 --keep-interval-updates 1 --log-interval 1";
  for (const std::string& sign : {fmt::format("num_updates={},", update + 1), std::string("Rewind 1 of"),
                                  std::string("leaves behind"), std::string("passing over")}) {
    Process job(weft_command(killed), launch());
    job.wait_until([&] {
      return job.output().find(sign) != std::string::npos || job.output().find("done at") != std::string::npos;
    });
    kill(job.pid(), SIGKILL);
    job.finish();
  }
  succeed(killed, "1+2");
  EXPECT_EQ(final_hash("killed"), final_hash("none"));
}

// format_5/rewound.h5 is the save with which such a run went back to update 30. It would diverge without its record.
TEST_F(Rewind, ACheckpointOfVersionFivePassesOverWhatItRecords) {
  prepare_wreck();
  fs::create_directory(dir_ / "run");
  fs::copy(source_dir() / "tests/checkpoint/format_5/rewound.h5", dir_ / "run/checkpoint_last.h5");
  EXPECT_THAT(succeed(on("data") + device_flags() + " --lr 1000 --adam-eps 1 --max-update 42 --save-dir run").output,
              HasSubstr("passing over micro-batches 63 to 64 of epoch 1, after update 31"));
}

TEST_F(Rewind, ItServesMixesFp16AndLocalUpdates) {
  prepare_wreck();
  std::string apart = wreck() + "--local-updates 3 --local-updates-after 4 --lr 1e5 --max-update 50 ";
  apart.erase(apart.find("--reproducible"), std::string_view("--reproducible").size());
  for (const auto& [flags, layout] : std::vector<std::pair<std::string, std::string>>{
           {wreck("data:clean") + "--data-weights 9,1 --max-update 35 ", "1"},
           {wreck() + "--fp16 --fp16-init-scale 1024 --min-loss-scale 100 --max-update 46 ", "1"},
           {apart, "2x1"}}) {
    SCOPED_TRACE(flags);
    for (const char* folder : {"run", "skipping"}) fs::remove_all(dir_ / folder);
    const std::string command = flags + "--disable-validation --save-interval-updates 5 ";
    EXPECT_THAT(succeed(command + kRewind + "--save-dir run", layout).output, HasSubstr("went back"));
    EXPECT_EQ(final_hash("run"), skipping(command, blamed_update("run"), layout));
  }
}

TEST_F(Rewind, ItServesExpertsAndBothParallelisms) {
  arch_ = "mixtral --experts 2 --decoder-kv-heads 2";
  prepare_wreck();
  std::string command = wreck() + "--disable-validation --save-interval-updates 5 ";
  command.erase(command.find("--reproducible"), std::string_view("--reproducible").size());
  for (const char* flag : {"--expert-parallel 2 ", "--context-parallel 2 "}) {
    SCOPED_TRACE(flag);
    for (const char* folder : {"run", "skipping"}) fs::remove_all(dir_ / folder);
    EXPECT_THAT(succeed(command + flag + kRewind + "--save-dir run", "1x2").output, HasSubstr("went back"));
    EXPECT_EQ(final_hash("run"), skipping(command + flag, blamed_update("run"), "1x2"));
  }
}

TEST_F(Rewind, GoingBackFreesItsCommunicatorsAndIsInTheAccount) {
  if (is_sanitized()) GTEST_SKIP() << "AddressSanitizer must be the first library to load";
  prepare_wreck();
  fs::create_symlink(WEFT_COMMUNICATOR_COUNTER, dir_ / "counter.so");
  Words command = weft_command(wreck() + kRewind + "--save-interval-updates 20 --save-dir run", "2x1");
  command.insert(command.begin() + 3, {"env", "LD_PRELOAD=./counter.so"});
  const Outcome outcome = Process(command, launch()).finish();
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.errors, HasSubstr("communicators left: 0"));

  // At the least, the updates are lost that the run has made between the save and the rewind.
  double discarded = 0;
  int64_t before = 0;
  for (const Metric& update : metrics("run", "update")) {
    if (update["num_updates"] <= static_cast<double>(before++)) break;
    if (before > 20) discarded += update["seconds"];
  }
  const Account account = read_account(dir_ / "run");
  ASSERT_EQ(account.incidents.size(), 1);
  EXPECT_GT(discarded, 0);
  EXPECT_GT(account.incidents[0].lost_seconds, discarded);
  EXPECT_LE(account.incidents[0].lost_seconds + account.useful_seconds, account.held_seconds);
}

// A rewind waits for --after-save, so the signal comes before the run trains again. The job scripts do not requeue a
// launch that has finished no update.
TEST_F(Rewind, ASignalDuringARewindStopsALaunchThatHasMadeProgress) {
  prepare_wreck();
  write_script("hold.sh", "until [ -e go ]; do sleep 0.05; done");
  const std::string command = wreck() + kRewind + "--save-interval-updates 20 --after-save ./hold.sh --save-dir run";
  Process job(weft_command(command), launch());
  job.wait_for_output("Rewind 1 of");
  kill(job.pid(), SIGUSR1);
  write_file(dir_ / "go", "");
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.exit_code, kExitStopped);
  EXPECT_THAT(outcome.output, AllOf(HasSubstr("stopped at update 20"), Not(HasSubstr("finished no update"))));
  EXPECT_THAT(files_in("run"), Not(Contains("weft.lease")));
  EXPECT_THAT(succeed(command).output, AllOf(HasSubstr("passing over"), Not(HasSubstr("Rewind"))));
}

TEST_F(Rewind, AnOldRunWithNoWayBackStopsRatherThanBeginAgain) {
  prepare_wreck();
  const std::string command = wreck() + "--disable-validation --save-interval-updates 1 --save-dir run";
  EXPECT_EQ(run(command).exit_code, kExitFailure);
  keep_only("checkpoint_last.h5");
  const Outcome outcome = run(command + kRewind);
  EXPECT_EQ(outcome.exit_code, kExitFailure);
  EXPECT_THAT(outcome.output, HasSubstr("the run cannot rewind"));
  EXPECT_THAT(files_in("run"), Not(Contains(HasSubstr("abandoned"))));
}

TEST_F(Rewind, ATranslatorNamesBothSidesOfWhatItPassesOver) {
  std::string source;
  std::string target;
  for (int line = 0; line < 60; ++line) {
    source += line == 30 ? "rare s1\n" : fmt::format("s{} s{}\n", line % 3, line % 2);
    target += fmt::format("t{} t{}\n", line % 3, line % 2);
  }
  write_file(dir_ / "train.xx", source);
  write_file(dir_ / "train.yy", target);
  succeed("prep -s xx -t yy --trainpref train --destdir data");
  const std::string command =
      "train data --arch transformer_tiny --encoder-embed-dim 24 --decoder-embed-dim 24 --batch-size 4 --lr 0.01 "
      "--threads 1 --max-epoch 1 --disable-validation --reproducible " +
      device_flags();
  succeed(command + " --save-dir start --max-update 1");
  poison_embedding("--format fairseq", "encoder.embed_tokens.weight", 7);
  succeed(command + kRewind + "--finetune-from-model model --save-dir run");
  EXPECT_EQ(final_hash("run"), skipping(command + " --finetune-from-model model", blamed_update("run")));
  EXPECT_THAT(read_file(dir_ / "run/passed-over" / files_in("run/passed-over").at(0)),
              testing::ContainsRegex(R"("source":"rare s1[^"]*","text":"t0 t0)"));
}

TEST_F(Rewind, ARunThatAlwaysDivergesStopsAfterItsRewinds) {
  prepare_data();
  const Outcome outcome = run(to_update(50, "run", "--lr 1e30 --clip-norm 0 --max-rewinds 5") + kRewind);
  EXPECT_EQ(outcome.exit_code, kExitFailure);
  EXPECT_THAT(outcome.output, HasSubstr("the run stops after"));
  EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr("is not finite")));
}

// Rank 1 is wrong from update 8 on. The audit of update 6 has passed, and that of 12 finds it.
TEST_F(Rewind, AfterAFaultyRankTheNextLaunchGoesBackOnce) {
  prepare_data();
  const std::string flags = "--save-interval-updates 1 --keep-interval-updates 1 --audit-interval 6 ";
  meet_faulty_rank(to_update(20, "run", flags), 8);
  const int64_t sound = incidents("run").at(0).sound_update.value();
  const int64_t last = header_of("run/checkpoint_last.h5").progress.updates;
  ASSERT_GE(last, 8);

  EXPECT_THAT(succeed(to_update(14, "run", flags)).output,
              AllOf(HasSubstr(fmt::format("goes back from update {}", last)),
                    HasSubstr(fmt::format("(update {}, epoch 1)", sound))));
  EXPECT_EQ(header_of("run/abandoned-1/checkpoint_last.h5").progress.updates, last);
  EXPECT_THAT(succeed(to_update(20, "run", flags), "1x2").output, Not(HasSubstr("goes back")));
  EXPECT_EQ(final_hash("run"), unbroken_hash(20));
  EXPECT_THAT(updates_in("run"), ElementsAre(20));
}

TEST_F(Rewind, ACheckpointThatIsInDoubtIsTakenOnlyOnRequest) {
  prepare_data();
  const std::string command = to_update(20, "run", "--save-interval-updates 1 --audit-interval 6 ");
  meet_faulty_rank(command, 8);
  keep_only("checkpoint_last.h5");
  const Words files = files_in("run");
  const Outcome refused = run(command);
  EXPECT_EQ(refused.exit_code, kExitBadInput);
  EXPECT_THAT(refused.messages(), ElementsAre(AllOf(HasSubstr("computed wrongly"), HasSubstr("--restore-file"))));
  EXPECT_EQ(files_in("run"), files);
  EXPECT_THAT(succeed(command + "--restore-file run/checkpoint_last.h5").output, Not(HasSubstr("goes back")));
  EXPECT_THAT(succeed(command).output, HasSubstr("already finished"));
}

// The run goes back to the checkpoint from before the reset, and does that again.
TEST_F(Rewind, AFaultSoonAfterARequestRepeatsTheRequest) {
  prepare_data();
  const std::string flags = "--save-interval-updates 1 --keep-interval-updates 1 --audit-interval 600 ";
  const std::string request = "--reset-optimizer --skip-updates 2 ";
  for (const char* name : {"run", "sound"}) succeed(to_update(4, name, "--save-interval-updates 0"));
  succeed(to_update(9, "sound", request));
  meet_faulty_rank(to_update(900, "run", flags + request + "--audit-interval 8"), 1);
  EXPECT_THAT(succeed(to_update(9, "run", flags + request)).output, HasSubstr("goes back"));
  EXPECT_EQ(final_hash("run"), final_hash("sound"));
}

}  // namespace
}  // namespace weft::test
