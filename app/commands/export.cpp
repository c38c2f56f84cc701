#include "interop/export.hpp"
#include "app/command.hpp"
#include "app/flags/common_flags.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

class ExportCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.section("Files", Flags::Scope::host);
    flags.add_custom(
        "path", [this](const std::string& text) { set_models(text); }, [this] { return join(paths_, ":"); },
        "The model. Several, between colons, are averaged.");
    declare_base_model(flags, options_.base_model);
    flags.add("out", options_.out, "The folder to make.");
    flags.section("Format", Flags::Scope::job);
    flags.add_choice("format", options_.format,
                     Names<ExportFormat>{
                         {{"fairseq", ExportFormat::fairseq}, {"hf", ExportFormat::hf}, {"peft", ExportFormat::peft}}},
                     "hf is for transformers. By default fairseq for its own archs, and otherwise hf. Both merge a "
                     "LoRA adapter into the model, and peft writes only the adapter.");
    flags.add("max-shard-gb", options_.max_shard_gb, "With --format hf, the most gigabytes in one file. By default 5.",
              {1e-9});
    declare_precision(flags, options_.dtype, "Round the weights to");
    flags.add("no-tokenizer", options_.no_tokenizer, "Leave out the tokenizer.");
    declare_tokenizer(flags, options_.tokenizer);
  }

  void check(Flags& flags) override {
    flags.require("path", "the checkpoint to export");
    flags.require("out", "the folder to make");
    if (options_.no_tokenizer && flags.given("bpe")) throw InputError("--bpe cannot go with --no-tokenizer.");
    options_.models.assign(paths_.begin(), paths_.end());
  }

  int run(const Job& job) override {
    job.world.on_root([&] { export_model(options_); });
    return 0;
  }

 private:
  // A file's own name may have a colon.
  void set_models(const std::string& text) {
    std::error_code absent;
    paths_.clear();
    for (const std::string& path : std::filesystem::exists(text, absent) ? std::vector{text} : split(text, ':')) {
      if (!path.empty()) paths_.push_back(parse_path(path));
    }
    if (paths_.empty()) throw InputError("names no file.");
  }

  ExportOptions options_;
  std::vector<std::string> paths_;
};

}  // namespace

std::unique_ptr<Command> make_export_command() {
  return std::make_unique<ExportCommand>();
}

}  // namespace weft
