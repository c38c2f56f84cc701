#include <fstream>

#include "app/command.hpp"
#include "core/log.hpp"
#include "health/launch_check.hpp"
#include "telemetry/report/page.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsualName = "metrics.jsonl";

// A run goes by its folder's name, if its file has the usual one.
report::Run read_run(const Path& given) {
  std::error_code ignored;
  const Path file = fs::is_directory(given, ignored) ? given / kUsualName : given;
  const Path folder = file.lexically_normal().parent_path();
  report::Run run{file.filename() == kUsualName && !folder.empty() ? folder : file, report::read_history(file)};
  if (run.history.skipped_lines > 0) {
    log::warn("{}, line {}: this is not a whole line of metrics. Lines left out: {}.", file.string(),
              run.history.first_skipped_line, run.history.skipped_lines);
  }
  return run;
}

// The record lies in the save folder, as a metrics file with the usual name does.
Account account_beside(const Path& given) {
  std::error_code ignored;
  if (fs::is_directory(given, ignored)) return read_account(given);
  return given.filename() == kUsualName ? read_account(fs::absolute(given).parent_path()) : Account{};
}

class ReportCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("METRICS is a metrics file, or the --save-dir that holds one", Flags::Scope::host);
    flags.add_words(runs_);
    flags.add("out,o", out_, "The page to write. It replaces only an earlier page.");
  }

  void check(Flags& /*flags*/) override {
    log::use_standard_error();
    if (runs_.empty()) throw InputError("METRICS is needed: the metrics file or the --save-dir of each run to draw.");
  }

  std::optional<int> run_alone() override {
    if (!is_first_process()) return 0;
    refuse_to_overwrite();
    std::vector<report::Run> runs(runs_.size());
    std::ranges::transform(runs_, runs.begin(), read_run);
    std::vector<Account> accounts(runs_.size());
    std::ranges::transform(runs_, accounts.begin(), account_beside);
    const std::string page = report::page_of(runs, accounts);
    std::error_code ignored;
    fs::create_directories(out_.parent_path(), ignored);
    std::ofstream file(out_, std::ios::binary);
    if (!(file << page << std::flush))
      throw InputError("--out {}: {}. Choose a path that you can write to.", out_.string(), system_message());
    log::info("wrote {}", out_.string());
    return 0;
  }

 private:
  void refuse_to_overwrite() const {
    std::error_code ignored;
    if (!fs::is_regular_file(out_, ignored) || fs::is_empty(out_, ignored)) return;
    std::string opening(report::kPageOpening.size(), '\0');
    std::ifstream(out_, std::ios::binary).read(opening.data(), std::ssize(opening));
    if (opening != report::kPageOpening)
      throw InputError("--out {} exists, and is not an earlier report. Choose another name.", out_.string());
  }

  std::vector<std::string> runs_;
  Path out_ = "report.html";
};

}  // namespace

std::unique_ptr<Command> make_report_command() {
  return std::make_unique<ReportCommand>();
}

}  // namespace weft
