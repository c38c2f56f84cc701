#include "model/layers/expert_rounds.hpp"

#include <gmock/gmock.h>

#include <random>

namespace weft {
namespace {

struct Row {
  int64_t expert = -1;
  int source = -1;
  int64_t number = -1;  // among the source's sorted rows

  friend auto operator<=>(const Row&, const Row&) = default;
};

// Plays all members' rounds, and returns the rows that each has served, in order.
std::vector<std::vector<Row>> play(const std::vector<std::vector<Row>>& sorted, int64_t experts, int64_t capacity) {
  const auto members = static_cast<int>(sorted.size());
  std::vector<int64_t> counts(members * experts);
  for (const std::vector<Row>& rows : sorted) {
    for (const Row& row : rows) ++counts[row.source * experts + row.expert];
  }
  std::vector<std::vector<ExpertRound>> plans(members);
  for (int place = 0; place < members; ++place) plans[place] = plan_expert_rounds(counts, members, place, capacity);

  std::vector<std::vector<Row>> served(members);
  int64_t longest = 1;
  for (int server = 0; server < members; ++server) {
    for (size_t index = 0; index < plans[server].size(); ++index) {
      const ExpertRound& round = plans[server][index];
      EXPECT_LE(round.rows(), capacity);
      std::vector<Row> arrived;
      for (int source = 0; source < members; ++source) {
        const Range sent = plans[source].at(index).sent.at(server);
        EXPECT_EQ(round.arrived.at(source), (Range{std::ssize(arrived), std::ssize(arrived) + sent.size()}));
        for (int64_t row = sent.begin; row < sent.end; ++row) arrived.push_back(sorted[source].at(row));
      }
      std::vector<Row> queue(round.rows());
      for (const auto& [first, queued] : round.runs) {
        for (int64_t row = 0; row < queued.size(); ++row) queue.at(queued.begin + row) = arrived.at(first + row);
      }
      EXPECT_EQ(std::ssize(round.offsets), experts / members + 1);
      for (int64_t own = 0; own < experts / members; ++own) {
        for (int64_t row = round.offsets[own]; row < round.offsets[own + 1]; ++row)
          EXPECT_EQ(queue.at(row).expert, server * (experts / members) + own);
      }
      served[server].insert(served[server].end(), queue.begin(), queue.end());
    }
    longest = std::max(longest, std::ssize(served[server]));
  }
  EXPECT_THAT(plans, testing::Each(testing::SizeIs(ceil_div(longest, capacity))));
  return served;
}

TEST(ExpertRounds, EveryRowReachesItsExpertOnceUnderAnyRouting) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (int trial = 0; trial < 500; ++trial) {
    const int members = 1 + below(5);
    const int experts = members * (1 + below(4));
    const int favourite = trial % 3 == 0 ? below(experts) : -1;
    std::vector<std::vector<Row>> sorted(members);
    std::vector<Row> all;
    for (int source = 0; source < members; ++source) {
      std::vector<Row>& rows = sorted[source];
      rows.resize(below(4) == 0 ? 0 : below(30));
      for (Row& row : rows) row = {favourite >= 0 ? favourite : below(experts), source};
      std::ranges::sort(rows);
      for (int64_t number = 0; number < std::ssize(rows); ++number) rows[number].number = number;
      all.insert(all.end(), rows.begin(), rows.end());
    }
    std::ranges::sort(all);
    std::vector<Row> served;
    for (const std::vector<Row>& rows : play(sorted, experts, 1 + below(40)))
      served.insert(served.end(), rows.begin(), rows.end());
    ASSERT_TRUE(served == all) << "trial " << trial;
  }
}

}  // namespace
}  // namespace weft
