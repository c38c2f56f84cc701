// The name of a checkpoint, a header for it, and edits to the rest of it. The header's checksums are mended, as a tool
// would mend them. The checkpoints are those that tests/checkpoint keeps, and small ones with /replica_state.
#include <hdf5.h>

#include "checkpoint/format.hpp"
#include "checkpoint/replica_state.hpp"
#include "checkpoint/writer.hpp"
#include "core/log.hpp"
#include "corpus/stored_tokenizer.hpp"
#include "fuzz.hpp"
#include "hdf5_edits.hpp"
#include "interop/export.hpp"
#include "interop/model_file.hpp"
#include "interop/tuning_choice.hpp"
#include "resuming.hpp"
#include "uses.hpp"

namespace weft::fuzz {
namespace {

namespace format = checkpoint_format;

constexpr const char* kFile = "run/checkpoint_last.h5";

const TokenizerSpec kTokenizer{"none", {{kDictionaryRole, "a 2\nb 1\n"}}};

struct OneRank {
  MpiSession session;
  World world;
  Mesh mesh{world, "1"};
  Backend backend = open_backend(mesh, {.device = "cpu", .threads = 1});

  OneRank() { log::set_enabled(false); }
};

// It is never destroyed, since libFuzzer ends the process from any thread.
const OneRank& rank() {
  static const OneRank* const one = [] {
    ::setenv("OMPI_MCA_opal_signal", "", 1);  // with Open MPI's handlers, libFuzzer would not save a finding
    return new OneRank;
  }();
  return *one;
}

// A small model, with the state of a replica that trains apart. All its values are zeros.
struct SmallRun {
  explicit SmallRun(const std::string& arch) : description(model_with(arch, kTokenizer, {6, 2, 1})) {
    if (arch == "gpt2") apply_tuning(description.model, {.lora_rank = 2});
    const ModelUse use{.mode = Mode::evaluate, .limits = {4, 1, 4}};
    model.emplace(description.model, use, WeightOptions{}, rank().mesh.layout(), 0, rank().backend, arena);
    const auto zeros = [&](DType dtype) {
      const Tensor array = arena.take(Use::optimizer, dtype, 1, model->slicing.local_size());
      device().zero(array);
      return array;
    };
    state.arrays.assign(format::array_names().size(), zeros(DType::f32));
    state.replicas = {{{"weights", zeros(DType::f32), &device()},
                       {"merge_feedback", zeros(DType::bf16), &device()},
                       {"merged_weights", zeros(DType::f32), &device(), true}},
                      29};
  }

  static Device& device() { return *rank().backend.device; }

  std::string file() const {
    const CheckpointHeader header{
        .run_id = "1",
        .model = description.model,
        .source_lang = "en",
        .target_lang = "xx",
        .options = {{"lr-scheduler", "wsd"}, {"decay-updates", "10"}, {"max-update", "1000"}},
        .requests = {"--skip-updates 2"},
        .progress = {.updates = 3, .batch = 1, .epoch_batches = 2, .batches_per_update = 1, .best_score = 1.5},
        .lineage = {{3, 30}, {2, 20}, {{1, 10}, {2, 20}}}};
    write_checkpoint({"valid.h5"}, {header, description.tokenizers, *model, state}, 0, rank().mesh);
    return read_file("valid.h5");
  }

  void restore_replica(const std::shared_ptr<const CheckpointReader>& checkpoint) const {
    const ReplicaStateReader reader({0, kFile, checkpoint->header(), checkpoint}, "run", *model, rank().mesh);
    ReplicaState wanted{state.replicas.arrays};
    if (!reader.exists() || !reader.read(wanted).empty()) return;
    require(wanted.tokens == state.replicas.tokens, "a replica gets the count of tokens that it saved");
    for (const ReplicaState::Array& array : wanted.arrays) {
      const std::string_view bytes(reinterpret_cast<const char*>(array.local.data), array.local.bytes());
      require(bytes.find_first_not_of('\0') == std::string_view::npos, "a replica gets the values that it saved");
    }
  }

  ModelDescription description;
  Arena arena{device()};
  std::optional<ShardedModel> model;
  RunState state{.device = &device()};
};

const std::map<std::string, SmallRun>& small_runs() {
  static const auto* const runs = [] {
    auto* all = new std::map<std::string, SmallRun>;
    for (const char* arch : {"transformer_lm", "transformer", "llama", "gpt2"}) all->try_emplace(arch, arch);
    return all;
  }();
  return *runs;
}

const Files& valid_files() {
  static const Files files = [] {
    Files all;
    for (const auto& [arch, run] : small_runs()) all[arch] = run.file();
    for (const char* name :
         {"1/fine_tuning/checkpoint_last", "1/unequal/checkpoint_last", "1/went_back/checkpoint_last",
          "2/checkpoint_last", "3/checkpoint_last", "4/mix", "4/muon", "5/checkpoint_last", "5/rewound"})
      all[name] = source_file(fmt::format("tests/checkpoint/format_{}.h5", name));
    return all;
  }();
  return files;
}

void replace_header(const std::string& json) {
  const Handle<hid_t, H5Fclose> file(H5Fopen(kFile, H5F_ACC_RDWR, H5P_DEFAULT));
  H5Ldelete(file.get(), format::kHeader, H5P_DEFAULT);
  const hsize_t size = json.size();
  const Handle<hid_t, H5Sclose> space(H5Screate_simple(1, &size, nullptr));
  const Handle<hid_t, H5Dclose> dataset(
      H5Dcreate2(file.get(), format::kHeader, H5T_STD_U8LE, space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  H5Dwrite(dataset.get(), H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, json.data());
}

void mend_checksums() {
  const std::map<std::string, uint64_t> sums = [] {
    const hdf5::Archive archive = hdf5::Archive::open(kFile);
    const std::string json = archive.read_blob(format::kHeader);
    const Tokenizers tokenizers{read_tokenizer(archive), read_tokenizer(archive, format::kSourceTokenizer)};
    return std::map<std::string, uint64_t>{{"header_checksum", format::header_checksum(json, tokenizers)},
                                           {format::kJsonChecksum, hash_bytes(json)}};
  }();
  const Handle<hid_t, H5Fclose> file(H5Fopen(kFile, H5F_ACC_RDWR, H5P_DEFAULT));
  const Handle<hid_t, H5Sclose> space(H5Screate(H5S_SCALAR));
  for (const auto& [name, sum] : sums) {
    H5Adelete(file.get(), name.c_str());
    const Handle<hid_t, H5Aclose> attribute(
        H5Acreate2(file.get(), name.c_str(), H5T_STD_U64LE, space.get(), H5P_DEFAULT, H5P_DEFAULT));
    H5Awrite(attribute.get(), H5T_NATIVE_UINT64, &sum);
  }
}

}  // namespace

std::vector<Path> sources() {
  return {"lib/checkpoint/header.cpp", "lib/model/fields.cpp"};
}

std::vector<Parts> seeds() {
  std::vector<Parts> all;
  for (const auto& [name, file] : valid_files()) {
    write(kFile, file);
    all.push_back({name, hdf5::Archive::open(kFile).read_blob(format::kHeader), ""});
    // Without a header of its own, an input is all edits.
    if (small_runs().contains(name)) all.push_back({name, "", ""});
  }
  return all;
}

void consume(const Parts& parts) {
  const auto& [name, file] = *valid_files().find(valid_files().contains(parts[0]) ? parts[0] : "llama");
  write(kFile, file);
  Outside outside(file);
  if (!parts[1].empty()) replace_header(parts[1]);
  edit_hdf5(kFile, parts[2],
            {"/", "/header", "/checksums", "/tokenizer", "/tokenizer/dict.txt", "/tokenizer/config.json",
             "/source_tokenizer", "/source_tokenizer/dict.txt", "/weights", "/weights/decoder.embed_tokens.weight",
             "/adam/first_moment/decoder.layers.0.final_layer_norm.weight", "/replica_state", "/replica_state/0",
             "/replica_state/1", "/replica_state/0/weights", "/replica_state/0/merge_feedback",
             "/replica_state/merged_weights"},
            {"format", "format_version", "kind", "layout", "arrays", "arrangement", "tokens", "checksum"});
  outside.forbid();
  mend_checksums();

  const auto reader = std::make_shared<const CheckpointReader>(kFile);
  const CheckpointHeader& header = reader->header();
  // What was filled in for an older format may be out of range.
  const std::string json = to_json(header);
  is_accepted([&] { require(to_json(header_from_json(json)) == json, "a header is read as it was written"); });
  resume_from(header, "run");
  if (!parts[2].empty() || parts[1].empty()) attempt([] { verify_checkpoint(kFile); });
  try {
    if (small_runs().contains(name)) small_runs().at(name).restore_replica(reader);
  } catch (const SharedError& error) {
    require(error.bad_input(), "a replica's state is refused as bad input");
  }
  attempt([&] { use(reader->tokenizer()); });
  // A base may be any path. A checkpoint that names none has random weights for its base.
  if (header.base.path.empty()) export_model({.models = {kFile}, .out = "out"});
}

}  // namespace weft::fuzz
