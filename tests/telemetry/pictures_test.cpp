// TensorBoard's event files and `weft report`, from real runs.

#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "support/program.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Key;

uint32_t crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82F63B78 : 0);
  }
  return ~crc;
}

std::string take(std::string& bytes, size_t count) {
  if (count > bytes.size()) throw Error("an event file ends early");
  std::string taken = bytes.substr(0, count);
  bytes.erase(0, count);
  return taken;
}

template <class T>
T take_as(std::string& bytes) {
  T value;
  std::memcpy(&value, take(bytes, sizeof(T)).data(), sizeof(T));
  return value;
}

std::string take_checked(std::string& bytes, size_t count) {
  std::string taken = take(bytes, count);
  const uint32_t crc = crc32c(taken);
  EXPECT_EQ(take_as<uint32_t>(bytes), (crc >> 15 | crc << 17) + 0xA282EAD8);
  return taken;
}

uint64_t take_varint(std::string& bytes) {
  const auto byte = take_as<uint8_t>(bytes);
  return byte < 128 ? byte : (byte - 128) + 128 * take_varint(bytes);
}

// A protocol buffer's values by field number. Integers are in decimal.
std::map<uint64_t, Words> fields_of(std::string bytes) {
  std::map<uint64_t, Words> fields;
  while (!bytes.empty()) {
    const uint64_t key = take_varint(bytes);
    const uint64_t type = key % 8;
    fields[key / 8].push_back(type == 0 ? std::to_string(take_varint(bytes))
                                        : take(bytes, type == 2 ? take_varint(bytes) : (type == 1 ? 8 : 4)));
  }
  return fields;
}

using Series = std::map<int64_t, float>;

// As TensorBoard reads a folder: its files by name, where each start of a session drops the steps from there on.
std::map<std::string, Series> scalars_in(const Path& folder) {
  std::vector<Path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  std::map<std::string, Series> scalars;
  for (const Path& file : files) {
    EXPECT_TRUE(file.filename().string().starts_with("events.out.tfevents."));
    std::string bytes = read_file(file);
    for (bool first = true; !bytes.empty(); first = false) {
      std::string length = take_checked(bytes, 8);
      auto event = fields_of(take_checked(bytes, take_as<uint64_t>(length)));
      EXPECT_EQ(event[3], first ? Words{"brain.Event:2"} : Words{});
      EXPECT_NEAR(take_as<double>(event[1].at(0)), static_cast<double>(std::time(nullptr)), 3600);
      const int64_t step = std::stoll(event[2].at(0));
      if (event.contains(7) && fields_of(event[7][0])[1] == Words{"1"}) {
        for (auto& [tag, series] : scalars) series.erase(series.lower_bound(step), series.end());
      }
      for (const std::string& summary : event[5]) {
        auto values = fields_of(summary);
        for (const std::string& bytes_of_value : values[1]) {
          auto value = fields_of(bytes_of_value);
          if (value.contains(2)) scalars[value[1].at(0)][step] = take_as<float>(value[2][0]);
        }
      }
    }
  }
  return scalars;
}

class Pictures : public ProgramTest {
 protected:
  // Eight updates, then back to the fourth and on to the sixth at another rate.
  void train_and_go_back(const std::string& folder, const std::string& flags) {
    prepare_data();
    const std::string command = training(folder, "--save-interval-updates 4 --batches-per-update 2 " + flags);
    succeed(command + " --max-update 8", "1x2");
    succeed(command + " --max-update 6 --lr 0.002 --restore-file checkpoint_1_4.h5");
  }
};

TEST_F(Pictures, TensorBoardGetsFairseqsFoldersAndTagsAcrossAResume) {
  ASSERT_EQ(crc32c("123456789"), 0xE3069283);
  train_and_go_back("run", "--tensorboard-logdir 'tb é' --log-interval 1 --log-format none");
  EXPECT_THAT(files_in("tb é"), ElementsAre("train", "train_inner", "valid"));
  EXPECT_EQ(files_in("tb é/train_inner").size(), 2);

  auto inner = scalars_in(dir_ / "tb é/train_inner");
  inner.erase("mfu");
  EXPECT_THAT(inner, ElementsAre(Key("bsz"), Key("clip"), Key("gnorm"), Key("loss"), Key("lr"), Key("ppl"),
                                 Key("train_wall"), Key("ups"), Key("wall"), Key("wpb"), Key("wps")));
  const std::vector<Metric> updates = metrics("run", "update");
  ASSERT_EQ(inner["loss"].size(), 6);
  for (const auto& [step, loss] : inner["loss"])
    EXPECT_NEAR(loss, updates.at(step <= 4 ? step - 1 : step + 3)["loss"], 0.00051);
  EXPECT_EQ(inner["lr"][4], 0.01F);
  EXPECT_EQ(inner["lr"][5], 0.002F);

  auto valid = scalars_in(dir_ / "tb é/valid");
  EXPECT_THAT(valid, IsSupersetOf({Key("ppl"), Key("best_loss")}));
  EXPECT_THAT(valid["loss"], ElementsAre(Key(4), Key(6)));
  EXPECT_NEAR(valid["loss"][6], metrics("run", "valid").back()["loss"], 0.00051);
  EXPECT_THAT(scalars_in(dir_ / "tb é/train")["loss"], ElementsAre(Key(6)));
}

TEST_F(Pictures, EveryOutputHasTheBalancingLossAndTheExpertsLoad) {
  prepare_data();
  const std::string log = succeed(training("run",
                                           "--arch mixtral --decoder-kv-heads 1 --activation-dropout 0 --experts 40 "
                                           "--batches-per-update 2 --max-update 102 --log-interval 100 "
                                           "--tensorboard-logdir tb"),
                                  "1x2")
                              .output;
  const std::vector<Metric> lines = metrics("run", "experts");
  EXPECT_THAT(column(lines, "num_updates"), ElementsAre(100, 102));
  EXPECT_THAT(column(lines, "updates"), ElementsAre(100, 2));
  std::vector<Metric> updates = metrics("run", "update");
  updates.resize(100);
  double tokens = 0;
  double loss = 0;
  for (const Metric& update : updates) {
    tokens += update["wpb"];
    loss += update["wpb"] * update["balance_loss"];
    EXPECT_EQ(update["load_min"] == 0, update["idle_experts"] > 0);
    EXPECT_GT(update["load_max"], 1);
  }
  EXPECT_GT(updates[0]["idle_experts"], 0);
  std::vector<double> loads;
  for (const auto& block : nlohmann::json::parse(lines.at(0).fields.at("tokens"))) {
    for (const double count : block) loads.push_back(count / (2 * tokens / 40));
  }
  ASSERT_EQ(loads.size(), 3 * 40);
  EXPECT_NEAR(std::accumulate(loads.begin(), loads.end(), 0.0), 3 * 40, 1e-9);

  const auto [least, most] = std::ranges::minmax(loads);
  EXPECT_THAT(log, HasSubstr(fmt::format("load_min={:.3g}, load_max={:.3g}, idle_experts={},", least, most,
                                         std::ranges::count(loads, 0))));
  auto inner = scalars_in(dir_ / "tb/train_inner");
  EXPECT_NEAR(inner["balance_loss"][100], loss / tokens, 0.00051);
  EXPECT_NEAR(inner["load_max"][100], most, 0.051);
  succeed("report run --out page.html");
  EXPECT_THAT(read_file(dir_ / "page.html"),
              AllOf(HasSubstr("Balancing loss"), HasSubstr("run, the least used"), HasSubstr("updates 101 to 102")));
}

TEST_F(Pictures, AFolderThatCannotBeWrittenIsFoundBeforeTheFirstUpdate) {
  prepare_data();
  for (const std::string flag : {"--tensorboard-logdir", "--log-file"}) {
    const Outcome outcome = run(training("run", "--max-update 1 " + flag + " train.txt/log"), "1x2");
    EXPECT_EQ(outcome.exit_code, 2);
    EXPECT_THAT(outcome.messages(), ElementsAre(HasSubstr(flag + " train.txt/log")));
    EXPECT_FALSE(fs::exists(dir_ / "run/checkpoint_last.h5"));
  }
}

TEST_F(Pictures, TheReportDrawsARunThatWentBack) {
  train_and_go_back("'a <b> é'", "");
  EXPECT_THAT(column(metrics("a <b> é", "start"), "num_updates"), ElementsAre(0, 4));
  // From one update's line to the next, with no save between them, the phases cover at least the update.
  const Metric second = metrics("a <b> é", "update").at(1);
  const auto phases = nlohmann::json::parse(second.fields.at("phases")).get<std::map<std::string, double>>();
  EXPECT_THAT(phases, IsSupersetOf({Key("forward"), Key("backward"), Key("update")}));
  double total = 0;
  for (const auto& [phase, seconds] : phases) total += seconds;
  EXPECT_GT(total, second["seconds"] - 2e-5);

  const std::string whole = read_file(dir_ / "a <b> é/metrics.jsonl");
  write_file(dir_ / "torn.jsonl", whole.substr(0, whole.size() - 9));
  environment_ = {"OMPI_MCA_pml=absent"};  // with which MPI cannot start
  EXPECT_THAT(succeed("report 'a <b> é' torn.jsonl --out pages/runs.html").errors, HasSubstr("torn.jsonl, line "));
  const std::string page = read_file(dir_ / "pages/runs.html");
  EXPECT_THAT(page, AllOf(HasSubstr("a &#60;b&#62; é<td>"), HasSubstr("<td>1×1 cpu<td>6<td>384<td>"),
                          HasSubstr("resumed after update 4"), HasSubstr(", abandoned<")));
  for (const char* title :
       {"Training loss", "Validation loss", "Learning rate", "Gradient norm", "Speed", "Time by phase"})
    EXPECT_THAT(page, HasSubstr(title));

  succeed("report torn.jsonl --out pages/runs.html");
  for (const char* bad : {"report absent.jsonl", "report data/train.h5", "report 'a <b> é' --out torn.jsonl",
                          "report torn.jsonl --out data"})
    EXPECT_EQ(run(bad).exit_code, 2) << bad;
  EXPECT_EQ(read_file(dir_ / "torn.jsonl").size(), whole.size() - 9);
}

}  // namespace
}  // namespace weft::test
