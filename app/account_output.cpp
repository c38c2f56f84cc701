#include "app/account_output.hpp"

#include <algorithm>

namespace weft {

// The cause is long, and gets a line of its own.
std::string account_text(const Account& account) {
  if (account.launches == 0 && account.incidents.empty()) return "";
  std::string text = account.summary() + "\n";
  if (account.incidents.empty()) return text;
  std::vector<std::vector<std::string>> rows{Account::headings()};
  for (const Account::Entry& entry : account.incidents) rows.push_back(Account::cells(entry));
  const size_t action = rows.front().size() - 2;
  std::vector<size_t> widths(action);
  for (const auto& row : rows) {
    for (size_t i = 0; i < action; ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i < action; ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += row[action] + "\n";
    if (&row != &rows.front()) text += fmt::format("    {}\n", row.back());
  }
  return text;
}

nlohmann::ordered_json account_json(const Account& account) {
  using Json = nlohmann::ordered_json;
  const auto or_null = [](const auto& value) { return value ? Json(*value) : Json(); };
  Json object{{"launches", account.launches},
              {"held_seconds", account.held_seconds},
              {"useful_seconds", account.useful_seconds},
              {"useful_share", or_null(account.useful_share())},
              {"incidents", Json::array()}};
  for (const auto& [incident, lost_seconds] : account.incidents) {
    object["incidents"].push_back({{"time", incident.time},
                                   {"update", or_null(incident.update)},
                                   {"kind", incident_kinds().of(incident.kind)},
                                   {"ranks", incident.ranks},
                                   {"hosts", incident.hosts},
                                   {"cause", incident.cause},
                                   {"action", incident.action},
                                   {"lost_seconds", lost_seconds}});
  }
  return object;
}

}  // namespace weft
