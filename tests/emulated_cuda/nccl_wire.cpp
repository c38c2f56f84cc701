#include "emulated_cuda/nccl_wire.hpp"

#include <unistd.h>

#include <array>
#include <cstring>
#include <set>
#include <string>
#include <thread>

#include "core/numbers.hpp"

namespace weft::emulated {
namespace {

constexpr int kFirstTag = 1 << 20;
constexpr int kIdsPerProcess = 1 << 10;

struct Member {
  int rank;
  int world_rank;
  int gpu;
  int identity;
  std::array<char, 64> host;
};

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

// MPI_Recv would spin, and ranks outnumber cores.
void receive(void* data, size_t bytes, int from, int tag) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(data, checked_cast<int>(bytes), MPI_BYTE, from, tag, MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace

ncclUniqueId new_clique_id() {
  static int count = 0;
  const int number = world_rank() * kIdsPerProcess + count++ % kIdsPerProcess;
  ncclUniqueId id{};
  std::memcpy(id.internal, &number, sizeof number);
  return id;
}

Clique join_clique(const ncclUniqueId& id, int size, int rank, int gpu, int identity) {
  int number = 0;
  std::memcpy(&number, id.internal, sizeof number);
  const int owner = number / kIdsPerProcess;
  Clique clique{.tag = kFirstTag + number, .rank = rank};

  Member self{rank, world_rank(), gpu, identity, {}};
  gethostname(self.host.data(), self.host.size() - 1);
  std::vector<Member> members(size, self);
  const size_t table_bytes = members.size() * sizeof(Member);
  if (self.world_rank == owner) {
    for (int joined = 1; joined < size; ++joined) {
      Member member{};
      receive(&member, sizeof member, MPI_ANY_SOURCE, clique.tag);
      members.at(member.rank) = member;
    }
    for (const Member& member : members) {
      if (member.world_rank == owner) continue;
      MPI_Send(members.data(), checked_cast<int>(table_bytes), MPI_BYTE, member.world_rank, clique.tag, MPI_COMM_WORLD);
    }
  } else {
    MPI_Send(&self, sizeof self, MPI_BYTE, owner, clique.tag, MPI_COMM_WORLD);
    receive(members.data(), table_bytes, owner, clique.tag);
  }

  std::set<std::pair<std::string, int>> gpus;
  for (const Member& member : members) {
    clique.world_ranks.push_back(member.world_rank);
    clique.shares_a_gpu |= !gpus.emplace(member.host.data(), member.identity).second;
    clique.gpus.push_back(member.host == self.host ? member.gpu : -1);
  }
  return clique;
}

Exchange::Exchange(const Clique& clique, Messages outgoing, Messages incoming)
    : outgoing_(std::move(outgoing)), incoming_(std::move(incoming)) {
  incoming_[clique.rank] = outgoing_[clique.rank];
  for (int peer = 0; peer < std::ssize(outgoing_); ++peer) {
    if (peer == clique.rank) continue;
    const int address = clique.world_ranks[peer];
    if (std::vector<char>& in = incoming_[peer]; !in.empty()) {
      MPI_Irecv(in.data(), checked_cast<int>(in.size()), MPI_BYTE, address, clique.tag, MPI_COMM_WORLD,
                &requests_.emplace_back());
    }
    if (const std::vector<char>& out = outgoing_[peer]; !out.empty()) {
      MPI_Isend(out.data(), checked_cast<int>(out.size()), MPI_BYTE, address, clique.tag, MPI_COMM_WORLD,
                &requests_.emplace_back());
    }
  }
}

bool Exchange::finished() {
  int done = 0;
  MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
  return done != 0;
}

}  // namespace weft::emulated
