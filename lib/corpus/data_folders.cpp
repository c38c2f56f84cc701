#include "corpus/data_folders.hpp"

#include <algorithm>

#include "core/folder.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "corpus/stored_corpus.hpp"
#include "tokenize/tokenizer_options.hpp"

namespace weft {
namespace {

class Concatenation final : public Corpus {
 public:
  explicit Concatenation(std::vector<std::unique_ptr<Corpus>> parts)
      : parts_(std::move(parts)), info_(parts_.front()->info()) {
    for (const auto& part : parts_) {
      const CorpusInfo& next = part->info();
      if (next.vocabulary != info_.vocabulary || !same_ids(*next.tokenizer, *info_.tokenizer)) {
        throw InputError("{} and {} are parts of one split, but differ in vocabulary. Make them with one dictionary.",
                         info_.path.string(), next.path.string());
      }
      if (next.has_scored != info_.has_scored) {
        throw InputError(
            "{} has /scored, as conversations do, and {} has none, but they are parts of one split. Mix them as "
            "folders with --data-weights, or give both a /scored.",
            (next.has_scored ? next : info_).path.string(), (next.has_scored ? info_ : next).path.string());
      }
      first_token_.push_back(first_token_.back() + next.tokens);
      first_document_.push_back(first_document_.back() + next.documents);
      info_.digest = keyed_random(info_.digest, next.digest);
    }
    info_.tokens = first_token_.back();
    info_.documents = first_document_.back();
  }

  const CorpusInfo& info() const override { return info_; }

  void read_tokens(int64_t first, std::span<int32_t> ids) const override {
    read_by_token(&Corpus::read_tokens, first, ids);
  }

  void read_scored(int64_t first, std::span<uint8_t> scored) const override {
    read_by_token(&Corpus::read_scored, first, scored);
  }

  void read_offsets(int64_t first, std::span<int64_t> offsets) const override {
    check_slice(info_, first, std::ssize(offsets), info_.documents + 1);
    for (size_t part = part_of(first_document_, first); !offsets.empty(); ++part) {
      const std::span slice = offsets.first(std::min(std::ssize(offsets), first_document_[part + 1] + 1 - first));
      parts_[part]->read_offsets(first - first_document_[part], slice);
      for (int64_t& offset : slice) offset += first_token_[part];
      offsets = offsets.subspan(slice.size());
      first += std::ssize(slice);
    }
  }

 private:
  template <class Value>
  void read_by_token(void (Corpus::*read)(int64_t, std::span<Value>) const, int64_t first,
                     std::span<Value> values) const {
    check_slice(info_, first, std::ssize(values), info_.tokens);
    for (size_t part = part_of(first_token_, first); !values.empty(); ++part) {
      const int64_t count = std::min(std::ssize(values), first_token_[part + 1] - first);
      (*parts_[part].*read)(first - first_token_[part], values.first(count));
      values = values.subspan(count);
      first += count;
    }
  }

  static size_t part_of(const std::vector<int64_t>& starts, int64_t element) {
    return std::upper_bound(starts.begin(), starts.end() - 1, element) - starts.begin() - 1;
  }

  std::vector<std::unique_ptr<Corpus>> parts_;
  CorpusInfo info_;
  std::vector<int64_t> first_token_{0};  // of each part, and past the last
  std::vector<int64_t> first_document_{0};
};

}  // namespace

std::vector<Path> folders_of(const Path& data) {
  std::vector<Path> folders;
  for (const std::string& entry : split(data.string(), ':')) {
    if (!entry.empty()) folders.emplace_back(entry);
  }
  if (folders.empty() || is_present(data)) return {data};  // any colons are part of its name
  return folders;
}

std::vector<SplitPart> find_parts(const Path& data, const std::string& split, const InDataBin& in_data_bin) {
  std::vector<SplitPart> parts;
  std::vector<Path> lacking;
  for (const Path& folder : folders_of(data)) {
    refresh_path(folder);
    SplitPart part{folder, split};
    part.is_token_file = is_present(part.token_file());
    const auto exists = [&] {
      return part.is_token_file ? is_present(part.token_file()) : in_data_bin(folder, part.name);
    };
    if (!exists()) lacking.push_back(folder);
    for (int64_t next = 1; exists(); ++next) {
      parts.push_back(part);
      if (split != "train") return parts;
      part.name = split + std::to_string(next);
    }
  }
  if (!parts.empty() && !lacking.empty()) {
    throw InputError("{} has no split named train. Take it out of DATA.", lacking.front().string());
  }
  return parts;
}

void check_folders(const Path& data) {
  for (const Path& folder : folders_of(data)) {
    refresh_path(folder);
    const PathKind kind = kind_of(folder);
    if (kind == PathKind::folder) continue;
    throw InputError("{}: {}. Give the folder that weft prep or fairseq-preprocess wrote (its --destdir).",
                     folder.string(), kind == PathKind::nothing ? "No such file or directory" : "Not a folder");
  }
}

std::unique_ptr<Corpus> concatenate(std::vector<std::unique_ptr<Corpus>> parts) {
  if (parts.size() == 1) return std::move(parts.front());
  return std::make_unique<Concatenation>(std::move(parts));
}

}  // namespace weft
