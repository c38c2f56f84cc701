// What a save folder holds beside checkpoints: incidents.jsonl, the lease after its holder, after-save.pending, and the
// name of a file.
#include <cmath>

#include "app/account_output.hpp"
#include "checkpoint/folder/after_save.hpp"
#include "checkpoint/folder/file_names.hpp"
#include "checkpoint/folder/lease.hpp"
#include "core/text.hpp"
#include "fuzz.hpp"
#include "telemetry/report/page.hpp"

namespace weft::fuzz {
namespace {

void use_record(const std::string& text) {
  write(Path("run") / kRecordFile, text);
  const Record record = read_record("run");
  Record again;
  again.add(record.lines());
  require(again.lines() == record.lines(), "a record is read as it was written");
  require(again.add(text).empty(), "no line is news twice");

  for (const Account& account : {read_account("run"), account_of(record, {{150, 20, 40}})}) {
    require(std::isfinite(account.held_seconds) && account.useful_seconds <= account.held_seconds,
            "the useful time is a part of the time held");
    for (const Account::Entry& entry : account.incidents)
      require(entry.lost_seconds >= 0 && std::isfinite(entry.lost_seconds), "the time lost is a time");
    account_text(account);
    account_json(account).dump();
    require(report::page_of({{"run", {}}}, {account}).find("<script") == std::string::npos, "a file's text stays text");
  }
}

// The holder is this process, since one on another host is watched for seconds.
void use_lease(const std::string& rest) {
  static const std::string holder = [] {
    const Lease lease(".");
    std::vector<std::string> words = split(read_file("weft.lease"), ' ');
    words.resize(4);
    return join(words, " ") + " ";
  }();
  write("run/weft.lease", holder + rest);
  if (const std::optional<Lease::Holder> found = Lease::live_holder("run")) {
    require(found->pid == ::getpid(), "the holder is found");
    format_duration(found->pace.seconds_left);
  }
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/health/incident.cpp"};
}

std::vector<Parts> seeds() {
  const Launch first{.id = "s.1", .job = "7", .hosts = {"a", "b"}, .ranks = 2, .began = 100, .resumed = {110, 0, 0}};
  Launch second{.id = "s.2", .hosts = {"a"}, .began = 210, .resumed = {220, 20, 40}, .resumed_save_time = 150};
  const Incident fault{.kind = Incident::Kind::wrong_computation,
                       .ranks = {1},
                       .hosts = {"b"},
                       .update = 31,
                       .sound_update = 20,
                       .cause = "rank 1 computes wrongly.",
                       .time = 200,
                       .id = "s.1-end",
                       .launch = "s.1",
                       .descent = {{{5, 150'000'000}}, 3}};
  const Incident passed{.kind = Incident::Kind::bad_data, .time = 230, .id = "1f", .launch = "s.2"};
  const std::string running = line_of(first) + line_of(fault) + line_of(second) + line_of(passed);
  second.ended = {300, 60, 110};
  second.revision = 1;
  return {{running, "\n20 1500.5 60\n", "checkpoint1.h5\r\n", update_name(1, 20)},
          {running + line_of(second) + "{\"kind", "1 f s 2\n", "", scored_name("loss", 2.5, 20)},
          {line_of(fault), "", "a\nb\n", spare_name(20, 255)}};
}

void consume(const Parts& parts) {
  use_record(parts[0]);
  use_lease(parts[1]);
  write("run/checkpoint1.h5", "");
  write("run/after-save.pending", parts[2]);
  for (const std::string& name : AfterSave("", "run").pending())
    require(std::filesystem::is_regular_file("run/" + name), "only a file of the folder is pending");
  if (const FileName name(parts[3]); name.kind == FileName::Kind::update)
    require(FileName(update_name(name.epoch, name.updates)).updates == name.updates, "a name says its update");
}

}  // namespace weft::fuzz
