#include <gmock/gmock.h>

#include "health/incident.hpp"
#include "health/script_state.hpp"
#include "support/files.hpp"

namespace weft {
namespace {

using testing::ElementsAre;

const Incident kFlip{.kind = Incident::Kind::changed_state,
                     .ranks = {3},
                     .hosts = {"node-b"},
                     .update = 41,
                     .sound_update = 40,
                     .cause = "a \"bit\"\nhas flipped.",
                     .time = 1700000000.25,
                     .id = "one"};

TEST(Record, NumbersTheLinesThatItCannotRead) {
  std::vector<int64_t> unread;
  Record().add(line_of(kFlip) + "\n{\"kind\": \"laun\n" + line_of(kFlip) + R"({"kind": "flood"})", unread);
  EXPECT_THAT(unread, ElementsAre(3, 5));
}

TEST(Record, KeepsEachEntryAsLastAmended) {
  const test::TempDir dir;
  EXPECT_TRUE(read_record(dir.path()).incidents.empty());
  Incident amended = kFlip;
  amended.action = "started again";
  amended.revision = 1;
  const Launch launch{.id = "one", .hosts = {"a", "b"}, .ranks = 4, .resumed = {5, 40, 2.5}};
  for (const std::string& line : {line_of(kFlip), line_of(amended), line_of(launch), line_of(kFlip)})
    append_to_record(dir.path(), line);

  Record record = read_record(dir.path());
  ASSERT_EQ(record.incidents.size(), 1);
  const Incident& read = record.incidents[0];
  EXPECT_EQ(std::tie(read.kind, read.ranks, read.hosts, read.update, read.sound_update, read.cause, read.time),
            std::tie(kFlip.kind, kFlip.ranks, kFlip.hosts, kFlip.update, kFlip.sound_update, kFlip.cause, kFlip.time));
  EXPECT_EQ(read.action, "started again");
  EXPECT_EQ(record.launches.at(0).resumed.update, 40);
  EXPECT_FALSE(record.launches.at(0).ended);
  EXPECT_EQ(record.add(record.lines()), "");
}

TEST(Record, LosesOnlyTheLineThatACrashHasCutShort) {
  const test::TempDir dir;
  Incident later = kFlip;
  later.id = "two";
  const std::string line = line_of(kFlip);
  for (size_t size = 0; size + 1 < line.size(); size += 7) {
    test::write_file(dir / kRecordFile, "[1]\r\n{\"kind\":\"dead rank\",\"ranks\":7}\n" + line.substr(0, size));
    append_to_record(dir.path(), line_of(later));
    EXPECT_THAT(read_record(dir.path()).incidents, ElementsAre(testing::Field(&Incident::id, "two"))) << size;
  }
}

TEST(Record, ItsNumbersLeaveRoomToCountOn) {
  Incident revised = kFlip;
  revised.revision = INT32_MAX;
  Incident sound = kFlip;
  sound.sound_update = INT64_MAX;
  Incident failing = kFlip;
  failing.failures = INT32_MAX;
  for (const Incident& incident : {revised, sound, failing}) EXPECT_EQ(Record().add(line_of(incident)), "");

  Record record;
  record.add(line_of(Launch{.began = -1e308, .resumed = {1e308}}));
  EXPECT_EQ(record.launches.at(0).resumed.time - record.launches.at(0).began, 1e11);
}

TEST(ScriptState, ItsCountsAreSmallAndWhole) {
  const auto error_with = [](const std::string& key, const std::string& value) {
    std::string text = ScriptState{.incidents_by_host = {{"node", 1}}}.text();
    text.replace(text.find(key + "\":") + key.size() + 2, 1, value);
    return test::input_error_of([&] { ScriptState::parse(text); });
  };
  for (const char* key : {"launch", "first_ranks", "threads", "allocated_hosts", "node"}) {
    EXPECT_EQ(error_with(key, "7"), "");
    for (const char* value : {"2147483647", "4294967297", "1e300", "-1"})
      EXPECT_THAT(error_with(key, value), testing::HasSubstr("WEFT_LAUNCH")) << key << value;
  }
}

TEST(RestartLimit, IsAWholeNumber) {
  for (const char* wrong : {"-1", "three", "3 ", "1.5", "99999999999"}) {
    setenv("WEFT_RESTARTS", wrong, 1);
    EXPECT_THAT(test::input_error_of([] { restart_limit(); }), testing::HasSubstr("WEFT_RESTARTS is")) << wrong;
  }
  setenv("WEFT_RESTARTS", "0", 1);
  EXPECT_EQ(restart_limit(), 0);
  unsetenv("WEFT_RESTARTS");
  EXPECT_EQ(restart_limit(), 3);
}

}  // namespace
}  // namespace weft
