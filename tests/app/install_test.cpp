// `cmake --install`, into a prefix with a space in its name.

#include <fmt/format.h>

#include <regex>

#include "core/text.hpp"
#include "support/program.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

class Installed : public ProgramTest {
 protected:
  void SetUp() override { output_of({WEFT_CMAKE, "--install", WEFT_BUILD_DIR, "--prefix", prefix_}); }

  // Without the variables through which tests find the checkout.
  std::string output_of(const Words& command, const std::string& variables = "") const {
    const Outcome outcome =
        Process(command, {dir_.path(), words("-u WEFT_PROGRAM -u WEFT_SOURCE_DIR " + variables)}).finish();
    EXPECT_EQ(outcome.exit_code, 0) << outcome.all();
    return outcome.output;
  }

  // What Tab offers after `weft TYPED`.
  Words completions(const Words& typed) const {
    Words command{"bash", "-c", R"(source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
                                   _weft "$1" "${@: -1}" "${@: -2:1}"; echo -n "${COMPREPLY[*]}")",
                  prefix_ / "share/bash-completion/completions/weft", prefix_ / "bin/weft"};
    command.insert(command.end(), typed.begin(), typed.end());
    return words(output_of(command));
  }

  // Runs the quickstart with a tiny model, and returns its output. Its folder is then `run`.
  std::string quickstart(const std::string& variables) const {
    const std::regex sizes("(max-update|warmup-updates|decoder-layers|decoder-embed-dim|batch-size) = \\d+");
    write_file(deck_, std::regex_replace(read_file(deck_), sizes, "") +
                          "max-update = 3\ndecoder-layers = 1\ndecoder-embed-dim = 32\nbatch-size = 1\n");
    write_file(dir_ / "text", sample_text(100, 1));
    std::string output = output_of({prefix_ / "bin/weft-quickstart", "text"}, variables);
    fs::rename(dir_ / "quickstart" / files_in("quickstart").at(0), dir_ / "run");
    return output;
  }

  Path prefix_ = dir_ / "my tools";
  Path deck_ = prefix_ / "share/weft/input/quickstart.deck";
};

TEST_F(Installed, TheQuickstartAndTheLauncherNeedNoCheckout) {
  write_file(deck_, std::regex_replace(read_file(deck_), std::regex("(max-update|warmup-updates) = \\d+"), "") +
                        "max-update = 3\n");
  EXPECT_THAT(output_of({prefix_ / "bin/weft-quickstart"}, "CUDA_VISIBLE_DEVICES="),
              AllOf(HasSubstr("A sample"), HasSubstr("It trained on the CPUs: "), Not(HasSubstr("the GPUs failed"))));
  const std::string run = "quickstart/" + files_in("quickstart").at(0);
  EXPECT_EQ(metrics(run + "/checkpoints", "start").at(0)["ranks"], 4);
  EXPECT_EQ(metrics(run + "/checkpoints", "end").at(0)["num_updates"], 3);

  output_of({prefix_ / "share/weft/jobs/mpirun.sh", "--host", "localhost:2", deck_, run + "/data", "--device", "cpu",
             "--disable-validation"});
  EXPECT_EQ(metrics("checkpoints", "start").at(0)["ranks"], 2);
}

class QuickstartOnEmulator : public Installed {
 protected:
  void SetUp() override {
    if (device_flags().find("cuda") == std::string::npos) GTEST_SKIP() << "needs the emulator";
    Installed::SetUp();
  }
};

TEST_F(QuickstartOnEmulator, TakesUpToFourOfTheGpusThatItMayUse) {
  for (const auto& [variable, ranks] :
       {std::pair{"WEFT_EMULATOR_GPUS=1", 1}, std::pair{"CUDA_VISIBLE_DEVICES=1,4,5", 2},
        std::pair{"WEFT_EMULATOR_GPUS=8", 4}}) {
    const std::string output = quickstart(std::string(variable) + " WEFT_START_CHECK=0");
    EXPECT_THAT(output, AllOf(HasSubstr("A sample"), Not(HasSubstr("on the CPUs")))) << variable;
    const Metric start = metrics("run/checkpoints", "start").at(0);
    EXPECT_EQ(start["ranks"], ranks) << variable;
    EXPECT_THAT(start.fields.at("device"), HasSubstr("cuda")) << variable;
    fs::remove_all(dir_ / "run");
  }
}

TEST_F(QuickstartOnEmulator, TakesTheCpusAndSaysWhyIfTheDriverIsTooOld) {
  EXPECT_THAT(quickstart("WEFT_EMULATOR_FAULT=old-driver"),
              AllOf(HasSubstr("A sample"), HasSubstr("It trained on the CPUs: "), HasSubstr("Update the driver")));
  EXPECT_EQ(metrics("run/checkpoints", "start").at(0)["ranks"], 4);
}

TEST_F(Installed, TheManualIsWhole) {
  Words programs{"weft", "weft-from-fairseq", "weft-mpirun", "weft-quickstart"};
  if (fs::exists(WEFT_BUILD_DIR "/bin/weft-parquet")) {
    programs.insert(programs.end() - 1, "weft-parquet");
    output_of({prefix_ / "bin/weft", "prep", "--trainpref", source_dir() / "tests/prep/parquet/texts.parquet"});
  }
  EXPECT_EQ(files_in("my tools/bin"), programs);
  const std::regex link(R"(\]\(([\w./-]+)[#)])");
  int links = 0;
  for (const auto& page : fs::recursive_directory_iterator(prefix_ / "share/doc/weft/")) {
    if (page.path().extension() != ".md") continue;
    const std::string text = read_file(page);
    for (std::sregex_iterator match(text.begin(), text.end(), link), end; match != end; ++match, ++links) {
      const std::string target = (*match)[1];
      if (!std::regex_search(target, std::regex(R"(\.(md|png|deck)$|INSTALL$)"))) continue;  // sources are not shipped
      EXPECT_TRUE(fs::exists(page.path().parent_path() / target)) << page << " links to " << target;
    }
  }
  EXPECT_GT(links, 20);
}

TEST_F(Installed, CompletionFollowsTheHelp) {
  EXPECT_THAT(completions({""}), IsSupersetOf({"prep", "train", "report", "--version"}));
  EXPECT_THAT(completions({"help", "e"}), ElementsAre("eval", "export"));
  EXPECT_THAT(completions({"train", "data", "--batches"}), ElementsAre("--batches-per-update"));
  EXPECT_THAT(completions({"train", "-"}), AllOf(IsSupersetOf({"--input", "--bf16", "-s"}), Not(Contains("--beam"))));
  EXPECT_THAT(completions({"generate", "--bea"}), ElementsAre("--beam"));
  EXPECT_THAT(completions({"train", "--device", ""}), ElementsAre("auto", "cpu", "cuda"));
  EXPECT_THAT(completions({"train", "--arch", "=", "gpt2_"}), ElementsAre("gpt2_medium", "gpt2_large", "gpt2_xl"));
  EXPECT_THAT(completions({"train", "--save-dir", ""}), IsEmpty());  // left to bash, which offers files
}

}  // namespace
}  // namespace weft::test
