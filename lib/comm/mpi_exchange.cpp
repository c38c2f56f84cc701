#include <algorithm>
#include <vector>

#include "comm/exchange.hpp"

namespace weft {
namespace {

// In one large message, the answer to a peer's handshake would queue behind all of it, and the directions take turns.
constexpr int64_t kChunkBytes = 128 << 10;
constexpr int64_t kLargestBytes = 16 << 20;

class MpiExchange final : public Exchange {
 public:
  explicit MpiExchange(Communicator pair) : pair_(std::move(pair)) {}

  int64_t largest_bytes() const override { return kLargestBytes; }

  void run(int64_t bytes) override {
    const int peer = 1 - pair_.rank();
    requests_.clear();
    for (int64_t done = 0; done < bytes; done += kChunkBytes) {
      const auto count = static_cast<int>(std::min(kChunkBytes, bytes - done));
      check_mpi(MPI_Irecv(&incoming_.at(done), count, MPI_BYTE, peer, 0, pair_.handle(), &requests_.emplace_back()),
                "MPI_Irecv");
      check_mpi(MPI_Isend(&outgoing_.at(done), count, MPI_BYTE, peer, 0, pair_.handle(), &requests_.emplace_back()),
                "MPI_Isend");
    }
    for (MPI_Request& request : requests_) wait_for(request);
  }

 private:
  Communicator pair_;
  std::vector<std::byte> outgoing_ = std::vector<std::byte>(kLargestBytes);
  std::vector<std::byte> incoming_ = std::vector<std::byte>(kLargestBytes);
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<Exchange> open_mpi_exchange(const Communicator& pair) {
  return std::make_unique<MpiExchange>(pair);
}

}  // namespace weft
