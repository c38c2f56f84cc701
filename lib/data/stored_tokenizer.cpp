#include "data/stored_tokenizer.hpp"

namespace weft {

void write_tokenizer(hdf5::Archive& archive, const TokenizerSpec& spec, const std::string& group) {
  if (spec.kind.empty() && spec.files.empty()) return;
  archive.create_group(group);
  if (!spec.kind.empty()) archive.set_string(group, "kind", spec.kind);
  for (const auto& [role, contents] : spec.files) archive.write_blob(fmt::format("{}/{}", group, role), contents);
}

TokenizerSpec read_tokenizer(const hdf5::Archive& archive, const std::string& group) {
  TokenizerSpec spec;
  if (!archive.exists(group)) return spec;
  if (archive.has_attribute(group, "kind")) spec.kind = archive.get_string(group, "kind");
  for (const std::string& role : archive.list(group)) {
    spec.files[role] = archive.read_blob(fmt::format("{}/{}", group, role));
  }
  return spec;
}

}  // namespace weft
