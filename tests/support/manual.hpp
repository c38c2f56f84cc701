#pragma once

#include "core/text.hpp"
#include "support/program.hpp"

// Runs the manual's commands as they are printed. Only the ranks and the size of the training are cut down.
namespace weft::test {

// The first block of code after these words.
inline std::string block_after(const std::string& page, const std::string& words) {
  const std::string text = read_file(source_dir() / page);
  const size_t fence = text.find("\n```", text.find(words));
  if (fence == std::string::npos) throw Error("{} has no code after '{}'", page, words);
  const size_t begin = text.find('\n', fence + 1) + 1;
  return text.substr(begin, text.find("```", begin) - begin);
}

// A test in a reader's folder, which has Weft's input/ and jobs/.
template <class Base>
class ReaderTest : public Base {
 protected:
  ReaderTest() {
    const Path& folder = this->dir_.path();
    for (const char* name : {"input", "jobs"})
      std::filesystem::create_directory_symlink(source_dir() / name, folder / name);
    std::filesystem::create_directory(folder / "bin");
    put_on_path("weft", R"([ "$1" != train ] || set -- "$@" $SMALLER; exec "$WEFT_PROGRAM" "$@")");
    put_on_path("mpirun", R"([ "$1" != -np ] || shift 2; [ "$1" != --host ] || shift 2
                             exec "$WEFT_MPIEXEC" -np 2 "$@")");
  }

  void put_on_path(const std::string& name, const std::string& script) const {
    write_file(this->dir_ / "bin" / name, "#!/bin/sh\n" + script + "\n");
    std::filesystem::permissions(this->dir_ / "bin" / name, std::filesystem::perms::owner_all);
  }

  // `smaller` goes at the end of each `weft train`. The shell is started by `command`, if there is one.
  std::string shell(const std::string& commands, const std::string& smaller = "", Words command = {}) const {
    command.insert(command.end(),
                   {"env", fmt::format("PATH={}:{}", (this->dir_ / "bin").string(), environment("PATH")),
                    fmt::format("SMALLER={} {}", device_flags(), smaller), "bash", "-euo", "pipefail", "-c", commands});
    const Outcome outcome = Process(command, this->launch()).finish();
    if (outcome.exit_code != 0) throw Error("{}exited with {}:\n{}", commands, outcome.exit_code, outcome.all());
    return outcome.output;
  }

  void copy(const Path& from, const std::string& to) const {
    std::filesystem::create_directories((this->dir_ / to).parent_path());
    std::filesystem::copy(from, this->dir_ / to, std::filesystem::copy_options::recursive);
  }
};

}  // namespace weft::test
