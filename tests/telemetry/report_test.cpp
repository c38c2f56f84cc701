#include <map>
#include <random>

#include "core/text.hpp"
#include "support/files.hpp"
#include "telemetry/report/chart.hpp"
#include "telemetry/report/page.hpp"

namespace weft::report {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string start(int64_t number) {
  return fmt::format(R"({{"kind":"start","num_updates":{},"shard_sizes":[2,2],"parameters":1500,"device":"cpu"}})",
                     number) +
         "\n";
}

std::string update(int64_t number, double loss) {
  return fmt::format(R"({{"kind":"update","num_updates":{},"loss":{},"gnorm":1,"lr":0.001,"wpb":100,"seconds":0.5,)"
                     R"("phases":{{"forward":0.125,"backward":0.375}}}})",
                     number, loss) +
         "\n";
}

std::string valid(int64_t number, double loss) {
  return fmt::format(R"({{"kind":"valid","subset":"valid","num_updates":{},"loss":{}}})", number, loss) + "\n";
}

History history_of(const std::string& text) {
  const test::TempDir dir;
  test::write_file(dir / "metrics.jsonl", text);
  return read_history(dir / "metrics.jsonl");
}

template <class Line>
std::vector<float> losses(const std::vector<Line>& lines) {
  std::vector<float> values(lines.size());
  std::ranges::transform(lines, values.begin(), &Line::loss);
  return values;
}

// The corners of the first shape of this kind in the page, whose first chart is the training loss.
std::vector<std::pair<double, double>> corners(const std::string& page, const std::string& shape) {
  const size_t begin = page.find('"', page.find("<" + shape)) + 1;
  std::vector<std::pair<double, double>> points;
  for (const std::string& point : split(trim(page.substr(begin, page.find('"', begin) - begin)), ' '))
    points.emplace_back(std::stod(point), std::stod(point.substr(point.find(',') + 1)));
  return points;
}

TEST(History, GoingBackSetsTheLaterUpdatesAside) {
  const History history = history_of(start(0) + update(1, 9) + update(2, 8) + valid(2, 8.5) + update(3, 20) +
                                     update(4, 30) + valid(4, 31) + start(2) + update(3, 7));
  EXPECT_THAT(losses(history.updates), ElementsAre(9, 8, 7));
  ASSERT_EQ(history.abandoned.size(), 1);
  EXPECT_THAT(losses(history.abandoned[0]), ElementsAre(20, 30));
  EXPECT_THAT(losses(history.validations.at("valid")), ElementsAre(8.5));
  EXPECT_THAT(history.resumes, ElementsAre(2));
  EXPECT_THAT(history.phase_seconds, ElementsAre(std::pair("forward", 0.625), std::pair("backward", 1.875)));
}

// Launches resume from any earlier update, and kills tear lines anywhere. A launch's start line may be lost too.
TEST(History, FollowsAnySequenceOfKillsAndResumes) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    std::string text;
    std::vector<float> expected;
    int64_t written = 0;
    for (int launch = 0; launch < 6; ++launch) {
      expected.resize(random() % (expected.size() + 1));
      if (launch == 0 || random() % 4 != 0) text += start(std::ssize(expected));
      for (auto count = 1 + random() % 9; count > 0; --count) {
        expected.push_back(static_cast<float>(++written));
        text += update(std::ssize(expected), expected.back());
      }
      const std::string torn = update(std::ssize(expected) + 1, 0);
      text += torn.substr(0, 1 + random() % (torn.size() - 2)) + (launch < 5 ? "\n" : "");
    }
    const History history = history_of(text);
    EXPECT_EQ(losses(history.updates), expected) << seed;
    EXPECT_EQ(history.skipped_lines, 6) << seed;
    for (const std::vector<Update>& stretch : history.abandoned) written -= std::ssize(stretch);
    EXPECT_EQ(written, std::ssize(expected)) << seed;
  }
}

TEST(History, ReadsAFileAsWindowsSavesIt) {
  const std::string text = "\xEF\xBB\xBF" + join(split(update(1, 9) + "\n" + update(2, 8), '\n'), "\r\n");
  EXPECT_THAT(losses(history_of(text).updates), ElementsAre(9, 8));
  EXPECT_EQ(history_of(text).skipped_lines, 0);
}

TEST(History, LinesEndAsInAnyOtherText) {
  const std::string first(trim(update(1, 9)));
  const std::string second(trim(update(2, 8)));
  for (const std::string& text : {fmt::format("{}\r{}\r", first, second), fmt::format("{}\n{}\x1A", first, second)}) {
    EXPECT_THAT(losses(history_of(text).updates), ElementsAre(9, 8));
    EXPECT_EQ(history_of(text).skipped_lines, 0);
  }
  const History crashed = history_of(first + "\n" + std::string(3, '\0') + "\n" + second);
  EXPECT_THAT(losses(crashed.updates), ElementsAre(9, 8));
  EXPECT_EQ(crashed.first_skipped_line, 2);
}

TEST(History, ALineOfCountlessKeysIsSkipped) {
  std::string keys;
  for (int key = 0; key < 2000; ++key) keys += fmt::format(R"("{}":0,)", key);
  const History history = history_of(update(1, 9) + update(2, 8).insert(1, keys));
  EXPECT_THAT(losses(history.updates), ElementsAre(9));
  EXPECT_EQ(history.first_skipped_line, 2);
}

TEST(History, OtherFilesAreRefusedByName) {
  const auto error = [](const std::string& text) { return test::input_error_of([&] { history_of(text); }); };
  EXPECT_THAT(error("\x89HDF\r\n"), HasSubstr("metrics.jsonl is not a metrics file"));
  EXPECT_THAT(error(std::string("\xFF\xFE{\0", 4)), HasSubstr("is not a metrics file in UTF-8"));
  for (const std::string& text : {std::string(), start(0), std::string(R"({"text": "a corpus"})")})
    EXPECT_THAT(error(text), HasSubstr("metrics.jsonl tells of no update"));
}

TEST(Page, PointsStandWhereTheirValuesSay) {
  const std::string page = page_of({{"run", history_of(update(1, 9) + update(2, 8) + update(4, 5) + valid(4, 6))}});
  const auto points = corners(page, "polyline");
  ASSERT_EQ(points.size(), 3);
  EXPECT_GT(points[1].second, points[0].second + 10);  // SVG's y runs downwards
  EXPECT_NEAR(points[2].second - points[1].second, 3 * (points[1].second - points[0].second), 0.4);
  EXPECT_NEAR(points[2].first - points[1].first, 2 * (points[1].first - points[0].first), 0.3);
  EXPECT_THAT(page, AllOf(HasSubstr("<td>300<td>5.000<td>6.000 at 4<td>200<td>"), HasSubstr(">375 ms<"),
                          HasSubstr(">125 ms<")));
}

TEST(Page, AMillionUpdatesStaySmallAndKeepTheirSpike) {
  History history;
  for (int64_t number = 1; number <= 1'000'000; ++number)
    history.updates.push_back({number, number == 777'777 ? 12.0F : 4.0F, 1e-3F, 1, 1, 100, 1});
  const std::string page = page_of({{"long", history}});
  EXPECT_LT(page.size(), 60'000);
  const auto band = corners(page, "polygon");
  const auto [x, y] = std::ranges::min(band, {}, &std::pair<double, double>::second);
  const auto [left, right] = std::ranges::minmax(band, {}, &std::pair<double, double>::first);
  EXPECT_NEAR((x - left.first) / (right.first - left.first), 0.778, 0.01);
  EXPECT_GT(left.second - y, 150);
}

std::string experts(int64_t number, const char* tokens) {
  return fmt::format(R"({{"kind":"experts","num_updates":{},"updates":2,"tokens":{}}})", number, tokens) + "\n";
}

TEST(Page, EachExpertHasTheColourOfItsLoad) {
  const std::string run = update(1, 9) + update(2, 8) + experts(2, "[[0,10,20,10],[1,1,1,13]]");
  EXPECT_THAT(page_of({{"run", history_of(run)}}),
              AllOf(HasSubstr(R"(class="idle" opacity="1" d="M0 0h1")"),
                    HasSubstr(R"(class="even" opacity="1" d="M1 0h1M3 0h1")"),
                    HasSubstr(R"(class="over" opacity="0.5" d="M2 0h1")"),
                    HasSubstr(R"(class="under" opacity="1" d="M0 1h1M1 1h1M2 1h1")"), HasSubstr("updates 1 to 2")));
  EXPECT_THAT(page_of({{"gone back", history_of(run + start(1))}}), Not(HasSubstr("expert")));
  for (const char* odd : {"[]", "[[]]", "null", "[[1,2],[3]]", "[[-1]]", R"([["x"]])"}) {
    const History history = history_of(run + experts(4, odd));
    EXPECT_EQ(history.skipped_lines, 1) << odd;
    EXPECT_EQ(history.experts.number, 2) << odd;
  }
}

TEST(Page, NamesStayTextAndNothingIsLoaded) {
  const std::string lines = R"({"kind":"start","device":"<img src=x>"})"
                            "\n"
                            R"({"kind":"valid","subset":"<img src=x>","num_updates":1,"loss":2})"
                            "\n"
                            R"({"kind":"update","num_updates":1,"loss":2,"phases":{"<img src=x>":1}})"
                            "\n{";
  const std::string page = page_of({{"</title><script>a&b\"", history_of(lines)}});
  EXPECT_THAT(page, HasSubstr("&#60;script&#62;a&#38;b&#34;"));
  for (const char* absent : {"<script", "<img", "<link", "href", "url(", "://"})
    EXPECT_THAT(page, Not(HasSubstr(absent)));
}

TEST(Page, OddNumbersGiveNoOddCoordinates) {
  const std::vector<std::string> values{"0", "-1", "null", "\"x\"", "1e-44", "3e38", "-3e38", "1e300", "2.5", "[]"};
  std::mt19937 random(1);
  const auto any = [&] { return values[random() % values.size()]; };
  for (int trial = 0; trial < 200; ++trial) {
    std::string text;
    for (int number = 0; number <= trial % 3; ++number) {
      text +=
          fmt::format(
              R"({{"kind":"{}","num_updates":{},"loss":{},"gnorm":{},"lr":{},"wpb":{},"seconds":{},"phases":{{"a":{}}}}})",
              trial % 5 == 0 ? "valid" : "update", trial % 2 == 0 ? number : 1e15 - 2 + number, any(), any(), any(),
              any(), any(), any()) +
          "\n";
    }
    const std::string page = page_of({{"run", history_of(text)}});
    EXPECT_THAT(page, AllOf(Not(HasSubstr("nan")), Not(HasSubstr("inf")))) << text;
  }
}

TEST(Chart, ShortNumbers) {
  const std::map<double, std::string> cases{{0, "0"},     {3e-5, "3e-5"}, {0.00125, "1.25e-3"}, {0.25, "0.25"},
                                            {950, "950"}, {999.7, "1k"},  {12345, "12.3k"},     {124439808, "124M"}};
  for (const auto& [value, text] : cases) EXPECT_EQ(short_number(value, 3), text);
}

}  // namespace
}  // namespace weft::report
