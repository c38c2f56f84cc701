#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// The inside of a SentencePiece model. The library installs no header for it, and has no calls for these fields.
namespace weft::sentencepiece_model {

// A protocol buffer. It refers to the bytes that it is given.
class Message {
 public:
  explicit Message(std::string_view bytes);

  // Otherwise it has the fields before the damage.
  bool is_whole() const { return is_whole_; }

  uint64_t number(uint64_t field, uint64_t usual) const;
  std::string_view part(uint64_t field) const;  // the last; empty if there is none
  const std::vector<std::string_view>& parts(uint64_t field) const;

  // Zero if there is none.
  float real(uint64_t field) const;

 private:
  std::map<uint64_t, uint64_t> numbers_;
  std::map<uint64_t, float> reals_;
  std::map<uint64_t, std::vector<std::string_view>> parts_;
  bool is_whole_ = false;
};

// The numbers of sentencepiece_model.proto.
enum ModelField : uint8_t { kPieces = 1, kTrainerSpec, kNormalizerSpec, kSelfTest, kDenormalizerSpec };
enum PieceField : uint8_t { kText = 1, kScore, kType };
enum PieceType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
enum TrainerField : uint8_t { kModelType = 3, kSpaceIsSuffix = 24, kByteFallback = 35 };
enum ModelType : uint8_t { kUnigram = 1, kBpe };
enum NormalizerField : uint8_t { kName = 1, kCharsmap, kAddsPrefix, kRemovesSpaces, kEscapesSpaces };

// The library trusts a model's tables, and reads out of bounds if they are damaged. This throws InputError first, and
// calls the model by `name`.
void check_tables(std::string_view model, const std::string& name);

[[noreturn]] void refuse_foreign(const std::string& name);

}  // namespace weft::sentencepiece_model
