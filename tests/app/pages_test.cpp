// The manual's text: its length, its links, and the flags that it names.

#include <regex>
#include <set>
#include <sstream>

#include "core/text.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

std::vector<Path> pages() {
  std::vector<Path> found{source_dir() / "README.md", source_dir() / "INSTALL"};
  for (const auto& entry : fs::recursive_directory_iterator(source_dir() / "docs")) {
    if (entry.path().extension() == ".md") found.push_back(entry.path());
  }
  return found;
}

// The first group of each match.
std::set<std::string> matches(const std::string& text, const char* pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1), std::sregex_token_iterator()};
}

std::set<std::string> anchors_of(const Path& page) {
  std::set<std::string> anchors;
  for (const std::string& heading : matches(read_file(page), R"((?:^|\n)#+ (.*))")) {
    std::string anchor = std::regex_replace(heading, std::regex(R"([^\w -])"), "");
    for (char& letter : anchor) letter = letter == ' ' ? '-' : static_cast<char>(std::tolower(letter));
    anchors.insert(anchor);
  }
  return anchors;
}

class Pages : public ProgramTest {};

TEST_F(Pages, AreShortEnoughToRead) {
  int64_t count = 0;
  for (const Path& page : pages()) {
    std::istringstream text(read_file(page));
    for (std::string word; text >> word;) ++count;
  }
  EXPECT_LE(count, 22'000);
}

TEST_F(Pages, LinkToFilesAndHeadingsThatExist) {
  std::vector<Path> all = pages();
  all.push_back(source_dir() / "CHANGELOG.md");
  for (const Path& page : all) {
    for (const std::string& link : matches(read_file(page), R"(\]\(([^):]+)\))")) {
      const size_t mark = link.find('#');
      const Path target = mark == 0 ? page : page.parent_path() / link.substr(0, mark);
      if (!fs::exists(target)) {
        ADD_FAILURE() << page << " links to " << link;
      } else if (mark != std::string::npos) {
        EXPECT_TRUE(anchors_of(target).contains(link.substr(mark + 1))) << page << " links to " << link;
      }
    }
  }
}

TEST_F(Pages, NameOnlyFlagsThatExist) {
  // Those of mpirun, Slurm, CMake, pip, micromamba, hf, TensorBoard and the benchmarks
  std::string known =
      "--host --hostfile --bind-to --allow-run-as-root --ntasks-per-node --gpus-per-node --mpi --signal --batch "
      "--preset --build --install --prefix --target --no-deps --file --local-dir --corpora --torch --fairseq --version "
      "--no-kill --compile --corpus --oversubscribe --gpu-bind --load_fast --rounds --updates --conversations ";
  for (const char* command : {"prep", "train", "eval", "generate", "export", "plan", "check", "status", "report"}) {
    known += succeed(fmt::format("{} --help all", command)).all();
  }
  known += succeed("train --help fairseq").all();
  for (const char* script : {"mpirun.sh", "gpu-check.sh"}) known += read_file(source_dir() / "jobs" / script);
  const char* flag = R"((--[a-z][a-z0-9-]*[a-z0-9])(?![a-z0-9*-]))";
  const std::set<std::string> flags = matches(known, flag);
  for (const Path& page : pages()) {
    for (const std::string& name : matches(read_file(page), flag)) {
      EXPECT_TRUE(flags.contains(name)) << page << " names " << name;
    }
  }
}

}  // namespace
}  // namespace weft::test
