#include "kernels/cuda/attention_router.hpp"

#include "core/activity.hpp"
#include "core/text.hpp"
#include "kernels/gpu_sizes.hpp"

namespace weft::cuda {
namespace {

bool all_have_length(const Sequences& sequences, int64_t length) {
  for (int64_t s = 0; s <= sequences.count(); ++s) {
    if (sequences.host_offsets[s] != s * length) return false;
  }
  return true;
}

// Where the part that begins at this sequence and key head lies in each tensor.
ByPort<void*> addresses(const ByPort<ConstTensor>& tensors, const AttentionInputs& inputs, int64_t length,
                        int64_t sequence, int64_t kv_head) {
  const int64_t head = kv_head * (inputs.heads / inputs.kv_heads);
  ByPort<void*> pointers;
  for (int index = 0; index < kPorts; ++index) {
    const auto port = static_cast<Port>(index);
    const ConstTensor tensor = tensors[port];
    if (tensor.empty()) continue;
    const int64_t column = (has_key_heads(port) ? kv_head : head) * inputs.head_dim();
    const int64_t offset =
        port == Port::stats ? (sequence * inputs.heads + head) * length : sequence * length * tensor.stride + column;
    pointers[port] = const_cast<std::byte*>(tensor.data + offset * size_of(tensor.dtype));
  }
  return pointers;
}

}  // namespace

AttentionRouter::AttentionRouter(const cudaDeviceProp& gpu)
    : capability_major_(gpu.major),
      workspace_limit_(GpuKind{.memory_bytes = static_cast<int64_t>(gpu.totalGlobalMem)}.attention_workspace_limit()) {}

AttentionRouter::Piece AttentionRouter::largest_piece(const Workload& workload) const {
  const AttentionPiece piece = fused_attention_piece(workload, 10 * capability_major_, workspace_limit_);
  return {piece.sequences, piece.kv_heads, piece.workspace_bytes};
}

bool AttentionRouter::suits(const Workload& workload) const {
  return largest_piece(workload).sequences > 0;
}

int64_t AttentionRouter::workspace_bytes(const Workload& workload) const {
  return has_fused_attention() && suits(workload) ? largest_piece(workload).workspace_bytes : 0;
}

void AttentionRouter::enable(const Workload& workload, cudaStream_t stream) {
  if (!library_) library_ = open_fused_attention(stream);
  graphs_.clear();
  workload_ = workload;
  piece_ = largest_piece(workload);
  enabled_ = true;
}

bool AttentionRouter::qualifies(const ByPort<ConstTensor>& tensors, const AttentionInputs& inputs) const {
  if (!enabled_ || !inputs.causal || inputs.dropout.active() || inputs.q.dtype != workload_.dtype ||
      inputs.heads != workload_.heads || inputs.kv_heads != workload_.kv_heads ||
      inputs.head_dim() != workload_.head_dim) {
    return false;
  }
  for (const ConstTensor& tensor : tensors.values) {
    if (reinterpret_cast<uintptr_t>(tensor.data) % 16 != 0) return false;
    if (tensor.dtype != DType::f32 && tensor.stride % 8 != 0) return false;
  }
  return all_have_length(inputs.queries, workload_.length) && all_have_length(inputs.keys, workload_.length);
}

FusedGraph* AttentionRouter::graph_for(const FusedShape& shape) {
  const auto [entry, is_new] = graphs_.try_emplace(shape);
  if (!is_new) return entry->second.get();
  try {
    std::unique_ptr<FusedGraph> graph = library_->build(shape);
    if (graph->workspace_bytes() > piece_.workspace_bytes) {
      throw Error("it wants {} of workspace, and {} is reserved", format_bytes(graph->workspace_bytes()),
                  format_bytes(piece_.workspace_bytes));
    }
    entry->second = std::move(graph);
  } catch (const Error& error) {
    cudaGetLastError();  // which the library may have left for the next launch to find
    refusal_ = fmt::format("{} refused the {} pass of {} x {} tokens: {}", library_->name(),
                           shape.backward ? "backward" : "forward", shape.sequences, shape.length, error.what());
  }
  return entry->second.get();
}

// A refusal may come after some pieces have run. That does no harm, since the pass overwrites all its results.
bool AttentionRouter::try_run(const ByPort<ConstTensor>& tensors, const AttentionInputs& inputs, std::byte* workspace) {
  if (!qualifies(tensors, inputs)) return false;
  const int64_t count = inputs.queries.count();
  const bool backward = !tensors[Port::dy].empty();
  const Piece piece = backward ? piece_ : Piece{count, inputs.kv_heads};

  FusedShape shape{.backward = backward,
                   .dtype = workload_.dtype,
                   .length = workload_.length,
                   .heads = piece.kv_heads * (inputs.heads / inputs.kv_heads),
                   .kv_heads = piece.kv_heads,
                   .head_dim = inputs.head_dim()};
  for (int port = 0; port < kPorts; ++port) shape.strides.values[port] = tensors.values[port].stride;

  for (int64_t sequence = 0; sequence < count; sequence += piece.sequences) {
    shape.sequences = std::min(piece.sequences, count - sequence);
    FusedGraph* graph = graph_for(shape);
    if (graph == nullptr) return false;
    for (int64_t kv_head = 0; kv_head < inputs.kv_heads; kv_head += piece.kv_heads) {
      graph->run(addresses(tensors, inputs, shape.length, sequence, kv_head), workspace);
      activity::tick();
    }
  }
  return true;
}

}  // namespace weft::cuda
