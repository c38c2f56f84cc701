#pragma once

#include "support/program.hpp"

// Bad input ends the program with exit code 2 and one message.
namespace weft::test {

// Its standard error.
inline std::string refusal_in(const Outcome& outcome) {
  EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
  return outcome.errors;
}

inline void expect_refusal(const Outcome& outcome, const Words& phrases) {
  EXPECT_EQ(outcome.exit_code, 2) << outcome.all();
  ASSERT_EQ(outcome.messages().size(), 1) << outcome.errors;
  for (const std::string& phrase : phrases) EXPECT_THAT(outcome.messages()[0], testing::HasSubstr(phrase));
}

// Adds both to a fixture, for commands that it runs as they are.
template <class Fixture = ProgramTest>
class WithRefusals : public Fixture {
 protected:
  std::string refusal(const std::string& arguments, const std::string& layout = "1",
                      const std::string& input = "") const {
    SCOPED_TRACE(arguments);
    return refusal_in(this->run(arguments, layout, input));
  }

  void expect_refused(const std::string& arguments, const std::string& phrase, const std::string& layout = "1",
                      const std::string& input = "") const {
    SCOPED_TRACE(arguments);
    expect_refusal(this->run(arguments, layout, input), {phrase});
  }
};

}  // namespace weft::test
