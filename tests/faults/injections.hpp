#pragma once

#include <string>
#include <vector>

// Which faults a sweep puts at which calls.
namespace weft::test {

// The `number`th call of one kind on one file, as the injector counts them.
struct Call {
  std::string kind;
  std::string file;
  int number = 0;
  int rank = 0;
};

// From a record that the injector wrote.
std::vector<Call> parse_calls(const std::string& record, int rank);

struct Fault {
  enum class Span { once, kind, all, kill };  // `kind` and `all` are for good: for calls of that kind, or for all calls

  Span span = Span::once;
  int error = 0;
};

struct Injection {
  Call call;
  Fault fault;

  std::string setting() const;  // the value of WEFT_FAULT
  std::string name() const;     // such as "rename run/checkpoint_last.h5 1 on rank 0 EIO once"
};

// Ten for each call: EIO, ESTALE and ENOSPC in each of the three spans, and a kill.
std::vector<Injection> every_injection(const std::vector<Call>& calls);

// Each call fails once and for good, and is killed. One that changes a name gets all ten; for the others the seed
// chooses the errors.
std::vector<Injection> covering_injections(const std::vector<Call>& calls, unsigned seed);

// `count` of them, spread evenly over the kinds of call, so that the few renames are not lost among the many writes.
std::vector<Injection> sample_of_injections(const std::vector<Call>& calls, size_t count, unsigned seed);

}  // namespace weft::test
