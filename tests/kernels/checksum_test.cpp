#include "kernels/checksum.hpp"

#include <cstring>

#include "harness.hpp"

namespace weft::test {
namespace {

// By the definition, and with none of its code.
uint64_t expected_checksum(const std::vector<uint8_t>& bytes, DType dtype, int64_t first) {
  const int64_t width = std::min<int64_t>(size_of(dtype), 4);
  uint64_t sum = 0;
  for (int64_t i = 0; i < std::ssize(bytes) / width; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[i * width], width);
    const uint64_t position = first * size_of(dtype) / width + i;
    sum += (word << (32 - 8 * width)) * ((2 * position + 1) * 0x9E3779B1U % (uint64_t{1} << 32));
  }
  return sum;
}

class ChecksumOp : public OpTest {
 protected:
  std::vector<uint8_t> random_bytes(int64_t count) {
    std::vector<uint8_t> bytes(count);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random_bits());
    return bytes;
  }

  static uint64_t on_device(const std::vector<uint8_t>& bytes, DType dtype, const std::vector<int64_t>& cuts,
                            int64_t first = 0) {
    DeviceMatrix x = blank(dtype, 1, cuts.back());
    x.write_bytes(bytes.data());
    const DeviceMatrix sum = put_row<int64_t>({0}, DType::i64);
    for (size_t i = 1; i < cuts.size(); ++i)
      device().checksum(sum, x.view().flat({cuts[i - 1], cuts[i]}), first + cuts[i - 1]);
    return sum.read_as<uint64_t>()[0];
  }
};

TEST_F(ChecksumOp, MatchesItsDefinitionInEveryTypeHoweverItIsCut) {
  constexpr int64_t kSize = 70001, kFirst = 5'000'000'003;
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::i32, DType::i64}) {
    std::vector<uint8_t> bytes = random_bytes(kSize * size_of(dtype));
    const uint64_t expected = expected_checksum(bytes, dtype, kFirst);
    EXPECT_EQ(on_device(bytes, dtype, {0, kSize}, kFirst), expected);
    EXPECT_EQ(on_device(bytes, dtype, {0, 1, 1, 38, 4099, kSize}, kFirst), expected);
    EXPECT_EQ(host_checksum({reinterpret_cast<std::byte*>(bytes.data()), dtype, 1, kSize, kSize}, kFirst), expected);
  }
}

TEST_F(ChecksumOp, EveryFlippedBitGivesAnotherSum) {
  constexpr int64_t kBytes = 40;
  for (const DType dtype : {DType::f32, DType::f16, DType::i64}) {
    std::vector<uint8_t> bytes(kBytes, 0xFF);  // NaNs, whose bits a conversion would change
    const std::vector<int64_t> whole{0, kBytes / size_of(dtype)};
    std::vector<uint64_t> sums{on_device(bytes, dtype, whole)};
    for (int bit = 0; bit < 8 * kBytes; ++bit) {
      bytes[bit / 8] ^= 1U << (bit % 8);
      sums.push_back(on_device(bytes, dtype, whole));
      bytes[bit / 8] = 0xFF;
    }
    std::ranges::sort(sums);
    EXPECT_EQ(std::ranges::adjacent_find(sums), sums.end());
  }
}

TEST_F(ChecksumOp, OptimizersSumWhatTheyFindAndWhatTheyLeave) {
  constexpr int64_t kSize = 30011, kFirst = 77;
  for (const bool is_muon : {false, true}) {
    for (const auto& [state, working] : {std::pair{DType::f32, DType::bf16},
                                         {DType::f32, DType::f16},
                                         {DType::bf16, DType::f16},
                                         {DType::bf16, DType::f32}}) {
      std::vector<DeviceMatrix> arrays;
      for (const DType dtype : {state, state, state, working}) arrays.push_back(put(random(dtype, 1, kSize), dtype));
      const DeviceMatrix gradient = put(random(state, 1, kSize), state), direction = blank(DType::bf16, 1, kSize);
      const DeviceMatrix sums = put_row(std::vector<int64_t>(8), DType::i64);
      std::vector<uint64_t> expected(8);
      const auto measure = [&](int column) {
        for (int i = 0; i < StateChecksums::kArrays; ++i) {
          if (is_muon && i == StateChecksums::second_moment) continue;
          expected[2 * i + column] = expected_checksum(arrays[i].read_as<uint8_t>(), arrays[i].view().dtype, kFirst);
        }
      };
      measure(0);  // half of the second moments are negative, so Adam leaves NaNs as well
      for (const Range range : {Range{0, 37}, {37, kSize}}) {
        const auto part = [&](Tensor whole) { return whole.flat(range); };
        const StateChecksums checksums{sums.view().matrix(0, StateChecksums::kArrays, 2), kFirst + range.begin};
        if (is_muon) {
          const MuonStep step{.step_size = 0.1F, .checksums = checksums};
          device().muon_direction(part(direction), part(arrays[1]), part(gradient), step);
          device().muon_update(part(arrays[0]), part(arrays[3]), part(direction), step);
        } else {
          device().adam({part(arrays[0]), part(arrays[1]), part(arrays[2]), part(arrays[3])}, part(gradient),
                        {.step_size = 0.1F, .checksums = checksums});
        }
      }
      measure(1);
      EXPECT_EQ(sums.read_as<uint64_t>(), expected);
    }
  }
}

}  // namespace
}  // namespace weft::test
