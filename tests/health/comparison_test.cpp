#include "health/comparison.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "core/text.hpp"

namespace weft {
namespace {

using testing::ElementsAre;
using Kind = Finding::Kind;

constexpr Precedent kHasPassed{true, true};

// A letter is a checksum, and a word is a team's. Groups end at "," and hosts at "/".
Finding finding_of(const std::string& text, Precedent precedent = kHasPassed) {
  std::vector<TeamResults> results;
  AuditedTeam team;
  for (const std::string& word : split(text, ' ')) {
    team.host += word == "/" ? 1 : 0;
    team.group += word == "/" || word == "," ? 1 : 0;
    if (word != "/" && word != ",") results.push_back({team, {word.begin(), word.end()}});
  }
  return judge(results, precedent);
}

auto is(Kind kind, const std::vector<int>& suspects = {}) {
  return testing::FieldsAre(kind, suspects);
}

TEST(Comparison, ARankThatDiffersFromItselfIsNamed) {
  EXPECT_THAT(finding_of("aaa / aaa"), is(Kind::agreement));
  EXPECT_THAT(finding_of("aaa / baa"), is(Kind::unsteady, {1}));
  EXPECT_THAT(finding_of("bcd aaa", {}), is(Kind::unsteady, {0}));
  EXPECT_THAT(finding_of("aa ab / aa aa / ca"), is(Kind::unsteady, {1, 4}));
  EXPECT_THAT(finding_of("ab ab ab / aa"), is(Kind::unsteady, {0, 1, 2}));
  EXPECT_THAT(finding_of("abbb"), is(Kind::unsteady, {0}));
}

TEST(Comparison, KernelsThatDoNotRepeatGetNobodyBlamed) {
  EXPECT_THAT(finding_of("abc def"), is(Kind::unrepeatable));
  EXPECT_THAT(finding_of("ab aa / aa ac"), is(Kind::unrepeatable));
  EXPECT_THAT(finding_of("abcd", {}), is(Kind::unrepeatable));
}

TEST(Comparison, TheSameWrongBitsNeedAMajorityOfIndependentVotes) {
  EXPECT_THAT(finding_of("aa bb aa", {}), is(Kind::outvoted, {1}));
  EXPECT_THAT(finding_of("aa aa / bb aa", {}), is(Kind::outvoted, {2}));
  EXPECT_THAT(finding_of("bb bb bb / aa / aa"), is(Kind::outvoted, {0, 1, 2}));
  EXPECT_THAT(finding_of("aa bb"), is(Kind::tie, {0, 1}));
  EXPECT_THAT(finding_of("aa / bb"), is(Kind::tie, {0, 1}));
  EXPECT_THAT(finding_of("aa bb cc"), is(Kind::tie, {0, 1, 2}));
  EXPECT_THAT(finding_of("aa , bb bb"), is(Kind::tie, {0, 1, 2})) << "the two read the same weights";
  EXPECT_THAT(finding_of("aa / bb , bb"), is(Kind::tie, {0, 1, 2})) << "the two share a host";
}

TEST(Comparison, HostsThatHaveNeverAgreedAreTakenToBeUnlike) {
  EXPECT_THAT(finding_of("aa aa / aa aa / bb bb", {.repeats = true}), is(Kind::unlike_hosts));
  EXPECT_THAT(finding_of("aa aa / aa aa / bb bb"), is(Kind::outvoted, {4, 5}));
}

TEST(Comparison, PartnersAreOfOneKindAndOnAnotherHostWhereverTheyCanBe) {
  EXPECT_THAT(audit_partners({{0, 0, 7}, {0, 0, 7}, {0, 1, 7}, {0, 1, 7}}), ElementsAre(2, 3, 0, 1));
  EXPECT_THAT(audit_partners({{0, 0, 7}, {0, 0, 8}, {0, 0, 7}}), ElementsAre(2, 1, 0));
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<AuditedTeam> teams;
    int largest = 0;
    for (int host = 0, hosts = 2 + static_cast<int>(random() % 3); host < hosts; ++host) {
      const int size = 1 + static_cast<int>(random() % 6);
      largest = std::max(largest, size);
      teams.insert(teams.end(), size, {host, host, 0});
    }
    const std::vector<int> partners = audit_partners(teams);
    std::vector<int> all(teams.size());
    std::iota(all.begin(), all.end(), 0);
    EXPECT_THAT(partners, testing::UnorderedElementsAreArray(all));
    const auto at_home =
        std::ranges::count_if(all, [&](int team) { return teams[partners[team]].host == teams[team].host; });
    EXPECT_EQ(at_home, std::max<int64_t>(0, int64_t{2} * largest - std::ssize(teams)));
  }
}

}  // namespace
}  // namespace weft
