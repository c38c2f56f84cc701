#include "comm/mesh.hpp"

#include <numeric>

namespace weft {
namespace {

Layout agreed_layout(const World& world, std::string_view shard_size, int context_parallel) {
  Layout layout({1});
  world.together([&] { layout = Layout::parse(shard_size, world.node_sizes(), context_parallel); });
  return layout;
}

// Ranks of the mesh run node by node, whatever order the launcher put the ranks in.
std::vector<int> world_ranks_in_mesh_order(const World& world) {
  std::vector<int> ranks(world.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::ranges::stable_sort(ranks, {}, [&](int rank) { return world.nodes()[rank]; });
  return ranks;
}

}  // namespace

Mesh::Mesh(const World& world, std::string_view shard_size, int context_parallel)
    : world_(world),
      layout_(agreed_layout(world, shard_size, context_parallel)),
      ranks_(world_ranks_in_mesh_order(world)),
      rank_(static_cast<int>(std::ranges::find(ranks_, world.rank()) - ranks_.begin())),
      shard_(world.all().split(group(), rank_)) {}

Mesh::Mesh(const World& world, const Mesh& other)
    : world_(world),
      layout_(other.layout_),
      ranks_(other.ranks_),
      rank_(other.rank_),
      shard_(other.shard_.duplicate()) {}

Communicator Mesh::open_axis(const Axis& axis) const {
  if (shard_.size() % (axis.size * axis.stride) != 0)
    throw Error("the {} axis does not divide a group of {} ranks", axis.name, shard_.size());
  return shard_.split(axis.member(shard_.rank(), 0), shard_.rank());
}

// One split serves teams that have no member in common. With equal groups that is all of them.
std::vector<Communicator> Mesh::open_teams(const std::vector<Team>& teams) const {
  const auto unused = static_cast<int>(teams.size());
  std::vector<int> colours;                       // this rank's, by split
  std::vector<size_t> next_split(ranks_.size());  // by rank in the mesh
  for (int index = 0; index < std::ssize(teams); ++index) {
    size_t split = 0;
    for (const int rank : teams[index]) split = std::max(split, next_split[rank]);
    for (const int rank : teams[index]) next_split[rank] = split + 1;
    if (split == colours.size()) colours.push_back(unused);
    if (teams[index][group()] == rank_) colours[split] = index;
  }
  std::vector<Communicator> own;
  for (const int colour : colours) {
    Communicator members = world_.all().split(colour, group());
    if (colour != unused) own.push_back(std::move(members));
  }
  return own;
}

}  // namespace weft
