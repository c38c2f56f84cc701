#include "injections.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <random>
#include <sstream>

namespace weft::test {
namespace {

using Span = Fault::Span;

constexpr std::array kErrors{EIO, ESTALE, ENOSPC};
constexpr std::array kSpans{Span::once, Span::kind, Span::all, Span::kill};

const char* name_of(Span span) {
  return std::array{"once", "kind", "all", "kill"}.at(static_cast<size_t>(span));
}

std::vector<Fault> every_fault() {
  std::vector<Fault> faults{{Span::kill, 0}};
  for (const Span span : {Span::once, Span::kind, Span::all}) {
    for (const int error : kErrors) faults.push_back({span, error});
  }
  return faults;
}

// One of many reads or writes of a file in a row, or of many entries of a listing, and neither the first nor the last.
bool is_inside_a_loop(const std::vector<Call>& calls, size_t index) {
  const auto is_alike = [&](size_t other) {
    return other < calls.size() && calls[other].kind == calls[index].kind && calls[other].file == calls[index].file;
  };
  return is_alike(index - 1) && is_alike(index + 1);
}

bool changes_a_name(const Call& call) {
  return call.kind == "rename" || call.kind == "link" || call.kind == "remove" || call.kind == "mkdir";
}

}  // namespace

std::vector<Call> parse_calls(const std::string& record, int rank) {
  std::vector<Call> calls;
  std::istringstream lines(record);
  for (Call call{.rank = rank}; lines >> call.kind >> call.file >> call.number;) calls.push_back(call);
  return calls;
}

std::string Injection::setting() const {
  return fmt::format("{} {} {} {} {}", call.kind, call.file, call.number, fault.error, name_of(fault.span));
}

std::string Injection::name() const {
  const std::map<int, std::string> errors{{0, ""}, {EIO, "EIO "}, {ESTALE, "ESTALE "}, {ENOSPC, "ENOSPC "}};
  return fmt::format("{} {} {} on rank {} {}{}", call.kind, call.file, call.number, call.rank, errors.at(fault.error),
                     name_of(fault.span));
}

std::vector<Injection> every_injection(const std::vector<Call>& calls) {
  std::vector<Injection> injections;
  for (const Call& call : calls) {
    for (const Fault& fault : every_fault()) injections.push_back({call, fault});
  }
  return injections;
}

// A call that changes a name gets all ten faults. The calls inside a loop get one each, in turn. Any other call gets
// one of each span, and so each error once.
std::vector<Injection> covering_injections(const std::vector<Call>& calls, unsigned seed) {
  const std::vector<Fault> faults = every_fault();
  std::vector<Injection> injections;
  for (size_t index = 0; index < calls.size(); ++index) {
    const Call& call = calls[index];
    size_t turn = seed + index;
    if (changes_a_name(call)) {
      for (const Fault& fault : faults) injections.push_back({call, fault});
    } else {
      for (const Span span : kSpans) {
        if (span == Span::all && is_inside_a_loop(calls, index)) continue;
        injections.push_back({call, {span, span == Span::kill ? 0 : kErrors.at(turn++ % kErrors.size())}});
      }
    }
  }
  return injections;
}

std::vector<Injection> sample_of_injections(const std::vector<Call>& calls, size_t count, unsigned seed) {
  std::map<std::string, std::vector<Injection>> by_kind;
  for (const Injection& injection : every_injection(calls)) by_kind[injection.call.kind].push_back(injection);
  std::mt19937 random(seed);
  std::vector<std::pair<double, Injection>> ranked;  // each kind's first, then each kind's second, and so on
  for (auto& [kind, injections] : by_kind) {
    std::ranges::shuffle(injections, random);
    for (size_t place = 0; place < injections.size(); ++place) {
      ranked.emplace_back(static_cast<double>(place) + std::generate_canonical<double, 32>(random), injections[place]);
    }
  }
  std::ranges::sort(ranked, {}, &std::pair<double, Injection>::first);
  std::vector<Injection> sample;
  for (size_t index = 0; index < std::min(count, ranked.size()); ++index) sample.push_back(ranked[index].second);
  return sample;
}

}  // namespace weft::test
