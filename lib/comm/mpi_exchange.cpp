#include <algorithm>
#include <vector>

#include "comm/exchange.hpp"
#include "comm/mpi_lane.hpp"

namespace weft {
namespace {

constexpr int64_t kLargestBytes = 16 << 20;

class MpiExchange final : public PairExchange {
 public:
  MpiExchange(Communicator pair, int64_t message_bytes) : pair_(std::move(pair)), message_bytes_(message_bytes) {}

  int64_t largest_bytes() const override { return kLargestBytes; }

  void run(int64_t bytes) override {
    const int peer = 1 - pair_.rank();
    requests_.clear();
    for (int64_t done = 0; done < bytes; done += message_bytes_) {
      const auto count = static_cast<int>(std::min(message_bytes_, bytes - done));
      check_mpi(MPI_Irecv(&incoming_.at(done), count, MPI_BYTE, peer, 0, pair_.handle(), &requests_.emplace_back()),
                "MPI_Irecv");
      check_mpi(MPI_Isend(&outgoing_.at(done), count, MPI_BYTE, peer, 0, pair_.handle(), &requests_.emplace_back()),
                "MPI_Isend");
    }
    for (MPI_Request& request : requests_) wait_for(request);
  }

 private:
  Communicator pair_;
  int64_t message_bytes_;
  std::vector<std::byte> outgoing_ = std::vector<std::byte>(kLargestBytes);
  std::vector<std::byte> incoming_ = std::vector<std::byte>(kLargestBytes);
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<PairExchange> open_mpi_exchange(const Communicator& pair, bool between_nodes) {
  const MpiLane::Reach reach = between_nodes ? MpiLane::Reach::network : MpiLane::Reach::node;
  return std::make_unique<MpiExchange>(pair, MpiLane::message_bytes(reach));
}

}  // namespace weft
