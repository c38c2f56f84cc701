#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "app/loaded_model.hpp"
#include "core/activity.hpp"
#include "core/log.hpp"
#include "infer/generator.hpp"

namespace weft {
namespace {

// Lines of standard input. Waiting for the user counts as progress, so the watchdog lets them think.
class LineReader {
 public:
  std::optional<std::string> next() {
    while (!ended_ && buffer_.find('\n') == std::string::npos) fill(100);
    if (buffer_.empty()) return std::nullopt;
    const size_t end = std::min(buffer_.find('\n'), buffer_.size());
    std::string line = buffer_.substr(0, end);
    buffer_.erase(0, end + 1);
    if (line.ends_with('\r')) line.pop_back();
    if (std::exchange(first_, false) && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    return line;
  }

  bool has_line_ready() {
    if (!ended_ && buffer_.find('\n') == std::string::npos) fill(0);
    return buffer_.find('\n') != std::string::npos;
  }

 private:
  void fill(int milliseconds) {
    activity::tick();
    pollfd input{STDIN_FILENO, POLLIN, 0};
    if (::poll(&input, 1, milliseconds) <= 0) return;
    std::array<char, 1 << 16> bytes{};
    const ssize_t count = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    if (count > 0) buffer_.append(bytes.data(), count);
    ended_ = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
  }

  std::string buffer_;
  bool first_ = true;
  bool ended_ = false;
};

class GenerateCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    SamplingOptions& sampling = options_.sampling;
    flags.section("Continuing each line of standard input", Flags::Scope::job);
    flags.add("max-len-b", options_.max_tokens, "The most tokens to add.", kPositive);
    flags.add("min-len", options_.min_tokens, "The fewest.");
    flags.add("beam", beam_, "A language model has no beam search, so only 1.", {1, 1});
    flags.add("sampling", sampling.sampling, "Draw each token at random, rather than take the likeliest.");
    flags.add("temperature", sampling.temperature, "Lower is tamer.", {1e-6});
    flags.add("sampling-topk", sampling.top_k, "Draw from only this many of the likeliest.", {-1});
    flags.add("sampling-topp", sampling.top_p, "Draw from the fewest that have this much probability.", {-1, 1});
    flags.add("seed", options_.seed, "Decides the draws.");
    model_.shard_size = "1";
    model_.declare(flags);
    flags.add("tokens-per-sample", tokens_per_sample_, "As in training.", kPositive);
  }

  void check(Flags& flags) override {
    log::use_standard_error();
    flags.require("path", "the checkpoint to generate with");
    flags.note_unless(options_.sampling.sampling, {"temperature", "sampling-topk", "sampling-topp", "seed"},
                      "without --sampling");
    flags.note_unless(model_.path.extension() == ".safetensors", {"tokens-per-sample"}, "on a checkpoint");
  }

  int run(const Job& job) override {
    const World& world = job.world;
    std::unique_ptr<Corpus> corpus;
    world.together([&] {
      if (!model_.data.empty()) corpus = open_corpus(model_.data, any_split());
    });
    LoadedModel loaded(model_, job, corpus ? &corpus->info() : nullptr, tokens_per_sample_);
    std::unique_ptr<Tokenizer> tokenizer;
    world.together([&] {
      if (loaded.tokenizer().kind.empty()) {
        throw InputError(
            "{} has no tokenizer, so it cannot read or write text. Give a DATA folder that `weft prep` "
            "made with the same ids.",
            model_.path.string());
      }
      tokenizer = make_tokenizer(loaded.tokenizer());
    });
    ShardedModel& model = loaded.load(Generator::model_use(loaded.config(), model_.backend.dtype));
    Generator generator(model, loaded.mesh(), loaded.device(), loaded.arena(), options_);

    for (int64_t done = 0;;) {
      const std::vector<std::string> lines = next_lines(world);
      if (lines.empty()) return 0;
      std::optional<Prompt> prompt;
      world.together([&] {
        if (world.rank() >= std::ssize(lines)) return;
        tokenizer->encode(lines[world.rank()], prompt.emplace(Prompt{.number = done + world.rank()}).ids);
      });
      const std::vector<int32_t> added = generator.continue_prompt(prompt);
      const std::string text = prompt ? lines[world.rank()] + text_after(prompt->ids, added, *tokenizer) + "\n" : "";
      for (const std::string& result : world.all().all_gather(text)) {
        if (world.is_root()) std::fwrite(result.data(), 1, result.size(), stdout);
      }
      std::fflush(stdout);
      done += std::ssize(lines);
    }
  }

 private:
  std::string any_split() const {
    for (const char* name : {"test", "valid"}) {
      if (has_split(model_.data, name)) return name;
    }
    return "train";
  }

  // Collective. Up to one line for each rank, but no more than have been typed.
  std::vector<std::string> next_lines(const World& world) {
    std::vector<std::string> lines;
    while (world.is_root() && std::ssize(lines) < world.size() && (lines.empty() || input_.has_line_ready())) {
      std::optional<std::string> line = input_.next();
      if (!line) break;
      lines.push_back(*line);
    }
    lines.resize(world.all().reduced(int64_t{std::ssize(lines)}, Communicator::Op::max));
    for (std::string& line : lines) line = world.all().broadcast(line, 0);
    return lines;
  }

  // Decoded together with the prompt, which decides the space between them.
  static std::string text_after(const std::vector<int32_t>& prompt, const std::vector<int32_t>& added,
                                const Tokenizer& tokenizer) {
    std::vector<int32_t> all = prompt;
    all.insert(all.end(), added.begin(), added.end());
    return tokenizer.decode(all).substr(tokenizer.decode(prompt).size());
  }

  ModelFlags model_;
  GeneratorOptions options_;
  int64_t beam_ = 1;
  int64_t tokens_per_sample_ = 1024;
  LineReader input_;
};

}  // namespace

std::unique_ptr<Command> make_generate_command() {
  return std::make_unique<GenerateCommand>();
}

}  // namespace weft
