#pragma once

#include <mpi.h>
#include <nccl.h>

#include <vector>

// How the fake NCCL's processes find and reach each other: on MPI_COMM_WORLD, with tags that Weft never uses.
namespace weft::emulated {

struct Clique {
  int tag = 0;
  int rank = 0;
  std::vector<int> world_ranks;
  std::vector<int> gpus;  // by rank: its number on this host, or -1 on another
  bool shares_a_gpu = false;
};

ncclUniqueId new_clique_id();

// Blocks until all have joined. The process that made the id must be one of them. Two GPUs of a host with one
// `identity` count as the same.
Clique join_clique(const ncclUniqueId& id, int size, int rank, int gpu, int identity);

// One message to each member, and one from each into the room that `incoming` has for it. Empty ones do not travel.
class Exchange {
 public:
  using Messages = std::vector<std::vector<char>>;

  Exchange(const Clique& clique, Messages outgoing, Messages incoming);
  bool finished();
  const Messages& incoming() const { return incoming_; }

 private:
  Messages outgoing_;
  Messages incoming_;
  std::vector<MPI_Request> requests_;
};

}  // namespace weft::emulated
