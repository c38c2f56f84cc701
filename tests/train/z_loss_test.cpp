// Training with --z-loss, also on the emulator.

#include <cmath>
#include <numbers>

#include "support/program.hpp"

namespace weft::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class ZLoss : public ProgramTest {
 protected:
  void SetUp() override { prepare_data(60); }

  std::string train(const std::string& name, const std::string& flags, const std::string& layout = "1") const {
    const std::string common = "--reproducible --batches-per-update 3 --log-interval 1 --max-update 2 ";
    return succeed(training(name, common + flags), layout).output;
  }
};

TEST_F(ZLoss, IsLoggedApartFromTheModelsLoss) {
  // These start weights give logits near 0, so that Z is about the size of the vocabulary, as is the perplexity.
  const std::string still = "--arch gpt2 --lr 0 ";
  EXPECT_THAT(train("without", still), Not(HasSubstr("z_loss")));
  EXPECT_THAT(train("with", still + "--z-loss 0.1"), HasSubstr(", z_loss="));
  for (const char* kind : {"update", "valid"})
    EXPECT_EQ(column(metrics("with", kind), "loss"), column(metrics("without", kind), "loss")) << kind;
  const Metric with = metrics("with", "update").at(1), without = metrics("without", "update").at(1);
  const double log_z = with["loss"] * std::numbers::ln2;
  EXPECT_NEAR(with["z_loss"] / (0.1 * log_z * log_z / std::numbers::ln2), 1, 0.03);
  EXPECT_EQ(without["z_loss"], 0);
}

TEST_F(ZLoss, DrawsTheLogitsDownAlikeOnAnyLayout) {
  const auto last_square = [&](const char* name, double weight) {
    train(name, fmt::format("--max-update 8 --disable-validation --z-loss {}", weight));
    return metrics(name, "update").back()["z_loss"] / weight;
  };
  EXPECT_LT(last_square("strong", 1), 0.9 * last_square("weak", 1e-6));
  train("sharded", "--max-update 8 --disable-validation --z-loss 1", "1+2");
  EXPECT_EQ(final_hash("sharded"), final_hash("strong"));
  EXPECT_EQ(column(metrics("sharded", "update"), "z_loss"), column(metrics("strong", "update"), "z_loss"));
}

}  // namespace
}  // namespace weft::test
