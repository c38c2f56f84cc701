#include <array>
#include <numeric>

#include "comm/backend.hpp"
#include "kernels/arena.hpp"
#include "support/files.hpp"
#include "support/mpi_main.hpp"

namespace weft {
namespace {

// Small whole numbers, so that sums are exact in any order.
int64_t value_at(int rank, int64_t index) {
  return (rank + int64_t{1}) * (index % 1021) - rank;
}

// Runs on the device that WEFT_TEST_DEVICE names, in every kind of layout that the ranks allow.
class CollectivesTest : public testing::TestWithParam<const char*> {
 protected:
  static std::string shard_size() {
    const int ranks = test::world().size();
    if (GetParam() != std::string("unequal")) return GetParam();
    return ranks < 3 ? "node" : fmt::format("{},{}", ranks / 2, ranks - ranks / 2);
  }

  template <class T>
  Tensor filled(DType dtype, Range range) {
    std::vector<T> values(range.size());
    for (int64_t i = 0; i < range.size(); ++i) values[i] = static_cast<T>(value_at(mesh_.rank(), range.begin + i));
    const Tensor tensor = arena_.take(Use::scratch, dtype, 1, range.size());
    backend_.device->upload(tensor, values.data());
    backend_.device->synchronize();
    return tensor;
  }

  template <class T>
  int64_t mismatches(Ticket ticket, ConstTensor tensor, const std::function<int64_t(int64_t)>& expected) {
    backend_.collectives->wait(ticket);
    std::vector<T> values(tensor.size());
    backend_.device->download(values.data(), tensor);
    backend_.device->synchronize();
    int64_t count = 0;
    for (int64_t i = 0; i < tensor.size(); ++i) count += values[i] != static_cast<T>(expected(i));
    return count;
  }

  // Messages are absent, shorter than a chunk or longer than the window. In the second turn the last rank has none.
  void check_uneven_all_to_all(const Axis& axis,
                               const std::function<Ticket(std::span<const Tensor>, std::span<const Tensor>)>& start) {
    const int in_group = mesh_.shard().rank();
    const int64_t me = axis.place_of(in_group);
    for (const int64_t turn : {0, 1, 2}) {
      const auto size = [&](int64_t from, int64_t to) -> int64_t {
        if (turn == 1 && std::max(from, to) == axis.size - 1) return 0;
        return std::array{0, 7, 1'200'001, 32'768}.at((from + 2 * to + turn) % 4);
      };
      std::vector<Tensor> sent;
      std::vector<Tensor> received;
      for (int64_t peer = 0; peer < axis.size; ++peer) {
        sent.push_back(filled<float>(DType::f32, {peer, peer + size(me, peer) + 1}).flat({0, size(me, peer)}));
        received.push_back(filled<float>(DType::f32, {99, 100 + size(peer, me)}).flat({0, size(peer, me)}));
      }
      const Ticket ticket = start(received, sent);
      for (int peer = 0; peer < axis.size; ++peer) {
        const int rank = static_cast<int>(group_.begin) + axis.member(in_group, peer);
        EXPECT_EQ(mismatches<float>(ticket, received[peer], [&](int64_t i) { return value_at(rank, me + i); }), 0);
      }
    }
  }

  Mesh mesh_{test::world(), shard_size()};
  Backend backend_ = open_backend(mesh_, {.device = test::environment("WEFT_TEST_DEVICE", "cpu"), .threads = 1});
  Arena arena_{*backend_.device};
  Range group_ = mesh_.layout().ranks_of(mesh_.group());
};

TEST_P(CollectivesTest, UnevenAllToAll) {
  check_uneven_all_to_all({"shard", static_cast<int>(group_.size())}, [&](auto received, auto sent) {
    return backend_.collectives->uneven_all_to_all(received, sent);
  });
}

// Two axes that cross, with a gather of weights under way beside each exchange.
TEST_P(CollectivesTest, TokensTravelAlongEachAxis) {
  int common = 0;
  for (const int size : mesh_.layout().group_sizes()) common = std::gcd(common, size);
  const int near = common % 2 == 0 ? 2 : common;
  const Tensor slice = filled<float>(DType::f32, {0, 50'000});
  const Tensor whole = filled<float>(DType::f32, {0, slice.size() * group_.size()});
  Collectives& collectives = *backend_.collectives;
  for (const Axis& axis : {context_axis(near), Axis{"far", common / near, near}}) {
    const int number = collectives.connect_axis(mesh_.open_axis(axis), axis);
    Ticket gather;
    check_uneven_all_to_all(axis, [&](auto received, auto sent) {
      collectives.wait(gather);
      gather = collectives.all_gather(whole, slice);
      return collectives.exchange_tokens(number, received, sent);
    });
    const auto gathered = [&](int64_t i) {
      return value_at(static_cast<int>(group_.begin + i / slice.size()), i % slice.size());
    };
    EXPECT_EQ(mismatches<float>(gather, whole, gathered), 0);
  }
}

TEST_P(CollectivesTest, ShardLaneAtSizesBelowAChunkAndAboveTheWindow) {
  for (const int64_t slice : {int64_t{128}, int64_t{1'200'128}}) {
    const Range whole{0, slice * group_.size()};
    const Range own{slice * mesh_.shard().rank(), slice * (mesh_.shard().rank() + 1)};
    const auto owner = [&](int64_t i) { return static_cast<int>(group_.begin + i / slice); };
    const Tensor gathered = filled<float>(DType::f32, whole);
    const Tensor reduced = filled<float>(DType::f32, whole);
    const Tensor received = filled<float>(DType::f32, whole);
    Collectives& collectives = *backend_.collectives;
    const Ticket gather = collectives.all_gather(gathered, filled<float>(DType::f32, own));
    const Ticket reduce = collectives.reduce_scatter(reduced.flat(own), reduced);
    const Tensor apart = filled<float>(DType::f32, {1, slice + 1});
    const Ticket reduce_apart = collectives.reduce_scatter(apart, filled<float>(DType::f32, whole));
    const Ticket shuffle = collectives.all_to_all(received, filled<float>(DType::f32, whole));

    EXPECT_EQ(mismatches<float>(gather, gathered, [&](int64_t i) { return value_at(owner(i), i); }), 0);
    const auto group_sum = [&](int64_t i) {
      int64_t sum = 0;
      for (int64_t rank = group_.begin; rank < group_.end; ++rank)
        sum += value_at(static_cast<int>(rank), own.begin + i);
      return sum;
    };
    EXPECT_EQ(mismatches<float>(reduce, reduced.flat(own), group_sum), 0);
    EXPECT_EQ(mismatches<float>(reduce_apart, apart, group_sum), 0);
    const auto shuffled = [&](int64_t i) { return value_at(owner(i), own.begin + i % slice); };
    EXPECT_EQ(mismatches<float>(shuffle, received, shuffled), 0);
  }
}

TEST_P(CollectivesTest, EachSegmentIsSummedOverItsOwners) {
  std::vector<Segment> own;
  std::vector<Team> teams;
  for (const int64_t blocks : {int64_t{1}, int64_t{7}, int64_t{1'200'007}}) {
    for (const Segment& segment : mesh_.layout().segments(blocks)) {
      teams.push_back(segment.owners);
      if (segment.owners[mesh_.group()] == mesh_.rank()) own.push_back(segment);
    }
  }
  backend_.collectives->connect_replicas(teams);
  for (int index = 0; index < std::ssize(own); ++index) {
    const Range range = own[index].blocks;
    const auto expected = [&](int64_t i) {
      int64_t sum = 0;
      for (const int rank : own[index].owners) sum += value_at(rank, range.begin + i);
      return sum;
    };
    const Tensor floats = filled<float>(DType::f32, range);
    const Tensor integers = filled<int64_t>(DType::i64, range);
    const Ticket first = backend_.collectives->all_reduce(index, floats);
    const Ticket second = backend_.collectives->all_reduce(index, integers);
    EXPECT_EQ(mismatches<int64_t>(second, integers, expected), 0);
    EXPECT_EQ(mismatches<float>(first, floats, expected), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Layouts, CollectivesTest, testing::Values("world", "1", "unequal"));

TEST(World, AFailureOnOneRankReachesAll) {
  const World& world = test::world();
  try {
    world.together([&] {
      if (world.rank() == world.size() - 1) throw InputError("no such file");
    });
    FAIL() << "nothing was thrown";
  } catch (const SharedError& error) {
    EXPECT_TRUE(error.bad_input());
    const std::string culprit = world.size() > 1 ? world.name_of(world.size() - 1) + ": " : "";
    EXPECT_EQ(error.what(), culprit + "no such file");
  }
}

}  // namespace
}  // namespace weft
