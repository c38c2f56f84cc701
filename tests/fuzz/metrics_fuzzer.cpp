// The metrics files of one or two runs, up to the page of `weft report`.
#include <algorithm>

#include "fuzz.hpp"
#include "telemetry/report/page.hpp"

namespace weft::fuzz {
namespace {

std::string start(int after) {
  return fmt::format(R"({{"kind":"start","num_updates":{},"shard_sizes":[2,1],"parameters":1234,"device":"cpu"}})"
                     "\n",
                     after);
}

std::string updates(int first, int last, const char* more = "") {
  std::string lines;
  for (int number = first; number <= last; ++number) {
    lines += fmt::format(R"({{"kind":"update","num_updates":{},"loss":{},"gnorm":{},"lr":1e-3,"wpb":64,)"
                         R"("loss_scale":128,"seconds":0.5,"phases":{{"forward":0.3,"save":0.001}}{}}})"
                         "\n",
                         number, 9.0 / number, number * number, more);
  }
  return lines;
}

constexpr const char* kScores = R"({"kind":"valid","subset":"valid","num_updates":2,"loss":5.5,"bleu":20,"chrf":41.5}
{"kind":"valid","subset":"valid.web","num_updates":2,"loss":null}
{"kind":"choices","subset":"arc","num_updates":2,"accuracy":0.25,"accuracy_norm":0.5,"items":4}
)";

constexpr const char* kExperts = R"({"kind":"experts","num_updates":2,"updates":2,"tokens":[[0,9,3],[4,4,4]]}
{"kind":"end","num_updates":2,"weights_hash":"00ff","phases":{"finish":0.1}}
)";

void check_drawing(const std::string& page) {
  require(page.find("<script") == std::string::npos, "a file's text stays text");
  // A file's own quotes are escaped, so these enclose attributes.
  for (size_t at = page.find("=\""); at != std::string::npos; at = page.find("=\"", at + 1)) {
    const std::string_view value = std::string_view(page).substr(at, page.find('"', at + 2) - at);
    require(value.find("nan") == std::string::npos && value.find("inf") == std::string::npos, "coordinates are finite");
  }
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/telemetry/metrics.cpp", "lib/telemetry/report/history.cpp"};
}

std::vector<Parts> seeds() {
  const std::string resumed = start(0) + updates(1, 4) + kScores + start(2) + updates(3, 4) + R"({"kind":"upd)";
  const std::string mixture = updates(1, 2, R"(,"balance_loss":1.1,"load_min":0.5,"load_max":2)") + kExperts;
  return {{resumed}, {mixture}, {kScores, updates(400, 402)}};
}

void consume(const Parts& parts) {
  std::vector<report::Run> runs;
  for (const std::string& text : std::span(parts).first(parts[1].empty() ? 1 : 2)) {
    write("metrics.jsonl", text);
    const report::History& history =
        runs.emplace_back(report::Run{"run", report::read_history("metrics.jsonl")}).history;
    require(std::ranges::adjacent_find(history.updates, std::greater_equal(), &report::Update::number) ==
                history.updates.end(),
            "the updates that were kept rise");
  }
  check_drawing(report::page_of(runs));
}

}  // namespace weft::fuzz
