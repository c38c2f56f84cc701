#include "comm/mesh.hpp"

namespace weft {
namespace {

Layout agreed_layout(const World& world, std::string_view shard_size) {
  std::vector<int> node_sizes(world.node_count());
  for (const int node : world.nodes()) ++node_sizes[node];
  Layout layout({1});
  world.together([&] { layout = Layout::parse(shard_size, node_sizes); });
  return layout;
}

// Seats run node by node, whatever order the launcher put the ranks in.
int seat_of(const World& world) {
  const int mine = world.nodes()[world.rank()];
  return static_cast<int>(std::ranges::count_if(world.nodes(), [&](int node) { return node < mine; })) +
         world.node().rank();
}

}  // namespace

Mesh::Mesh(const World& world, std::string_view shard_size)
    : world_(world),
      layout_(agreed_layout(world, shard_size)),
      seat_(seat_of(world)),
      shard_(world.all().split(group(), seat_)) {
  // One split serves all segments that have no owner in common. A rank owns a run of at most `rounds` neighbouring
  // segments, so it meets each remainder once. With equal groups that is a single split.
  const std::vector<Range>& all = layout_.segments();
  const Range slice = layout_.slice(seat_);
  std::vector<int> owned;
  for (int index = 0; index < std::ssize(all); ++index) {
    if (!all[index].intersect(slice).empty()) owned.push_back(index);
  }
  const int64_t rounds = world.all().reduced(int64_t{std::ssize(owned)}, Communicator::Op::max);
  const auto unused = static_cast<int>(all.size());
  for (int round = 0; round < rounds; ++round) {
    const auto index = std::ranges::find_if(owned, [&](int candidate) { return candidate % rounds == round; });
    Communicator replicas = world.all().split(index == owned.end() ? unused : *index, group());
    if (index != owned.end()) segments_.push_back({all[*index], std::move(replicas)});
  }
  std::ranges::sort(segments_, {}, [](const Segment& segment) { return segment.parts.begin; });
}

Mesh::Mesh(const World& world, const Mesh& other)
    : world_(world), layout_(other.layout_), seat_(other.seat_), shard_(other.shard_.duplicate()) {
  for (const Segment& segment : other.segments_) segments_.push_back({segment.parts, segment.replicas.duplicate()});
}

}  // namespace weft
