// Highway's operations for SVE, on vectors that have a size. SVE's own have none, so they cannot be members or elements
// of arrays, and have no operators. A build is therefore for one length, WEFT_SVE_BITS, and has one SVE target, for
// which this namespace stands in for Highway's. An operation that the kernels begin to use must be listed here.
#pragma once

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE::hn {

namespace sizeless = hwy::HWY_NAMESPACE;

template <class Sizeless>
struct Sized;

// Tags, masks, pointers and numbers pass through these two as they are.
template <class Other>
HWY_INLINE Other with_size(Other other) {
  return other;
}
template <class Other>
HWY_INLINE Other without_size(Other other) {
  return other;
}

#define WEFT_SIZED(Sizeless)                                          \
  template <>                                                         \
  struct Sized<Sizeless> {                                            \
    using Raw [[gnu::arm_sve_vector_bits(WEFT_SVE_BITS)]] = Sizeless; \
    Raw raw;                                                          \
  };                                                                  \
  HWY_INLINE Sized<Sizeless> with_size(Sizeless x) {                  \
    return {x};                                                       \
  }                                                                   \
  HWY_INLINE Sizeless without_size(Sized<Sizeless> x) {               \
    return x.raw;                                                     \
  }
WEFT_SIZED(svfloat16_t)
WEFT_SIZED(svfloat32_t)
WEFT_SIZED(svfloat64_t)
WEFT_SIZED(svint8_t)
WEFT_SIZED(svint32_t)
WEFT_SIZED(svint64_t)
WEFT_SIZED(svuint16_t)
WEFT_SIZED(svuint32_t)
WEFT_SIZED(svuint64_t)
#undef WEFT_SIZED

template <class Tag>
using Vec = Sized<sizeless::Vec<Tag>>;
template <class T>
using ScalableTag = sizeless::CappedTag<T, WEFT_SVE_BITS / 8 / sizeof(T)>;
using sizeless::FixedTag;
using sizeless::MaxLanes;
using sizeless::Rebind;
using sizeless::RebindToSigned;
using sizeless::RebindToUnsigned;
using sizeless::TFromD;

#define WEFT_OPERATION(Name)                                      \
  template <class... Arguments>                                   \
  HWY_INLINE auto Name(Arguments... arguments) {                  \
    return with_size(sizeless::Name(without_size(arguments)...)); \
  }
WEFT_OPERATION(Abs)
WEFT_OPERATION(AllFalse)
WEFT_OPERATION(And)
WEFT_OPERATION(AndNot)
WEFT_OPERATION(BitCast)
WEFT_OPERATION(ConcatEven)
WEFT_OPERATION(ConcatOdd)
WEFT_OPERATION(ConvertTo)
WEFT_OPERATION(CopySign)
WEFT_OPERATION(CountTrue)
WEFT_OPERATION(DemoteTo)
WEFT_OPERATION(FirstN)
WEFT_OPERATION(GetLane)
WEFT_OPERATION(IfThenElse)
WEFT_OPERATION(IfThenElseZero)
WEFT_OPERATION(IfThenZeroElse)
WEFT_OPERATION(IsNaN)
WEFT_OPERATION(LoadU)
WEFT_OPERATION(Max)
WEFT_OPERATION(MaxOfLanes)
WEFT_OPERATION(Min)
WEFT_OPERATION(MulAdd)
WEFT_OPERATION(MulEven)
WEFT_OPERATION(MulSub)
WEFT_OPERATION(NearestInt)
WEFT_OPERATION(NegMulAdd)
WEFT_OPERATION(Or)
WEFT_OPERATION(PromoteTo)
WEFT_OPERATION(RebindMask)
WEFT_OPERATION(Set)
WEFT_OPERATION(Sqrt)
WEFT_OPERATION(SumOfLanes)
WEFT_OPERATION(Zero)
#undef WEFT_OPERATION

template <class V, class Tag>
HWY_INLINE void StoreU(Sized<V> x, Tag tag, TFromD<Tag>* to) {
  sizeless::StoreU(without_size(x), tag, to);
}
template <int Bits, class V>
HWY_INLINE Sized<V> ShiftLeft(Sized<V> x) {
  return with_size(sizeless::ShiftLeft<Bits>(without_size(x)));
}
template <int Bits, class V>
HWY_INLINE Sized<V> ShiftRight(Sized<V> x) {
  return with_size(sizeless::ShiftRight<Bits>(without_size(x)));
}

#define WEFT_OPERATOR(symbol, Name)                                     \
  template <class V>                                                    \
  HWY_INLINE auto operator symbol(Sized<V> a, Sized<V> b) {             \
    return with_size(sizeless::Name(without_size(a), without_size(b))); \
  }
WEFT_OPERATOR(+, Add)
WEFT_OPERATOR(-, Sub)
WEFT_OPERATOR(*, Mul)
WEFT_OPERATOR(/, Div)
WEFT_OPERATOR(&, And)
WEFT_OPERATOR(|, Or)
WEFT_OPERATOR(^, Xor)
WEFT_OPERATOR(==, Eq)
WEFT_OPERATOR(!=, Ne)
WEFT_OPERATOR(<, Lt)
WEFT_OPERATOR(<=, Le)
WEFT_OPERATOR(>, Gt)
WEFT_OPERATOR(>=, Ge)
#undef WEFT_OPERATOR

}  // namespace weft::cpu::HWY_NAMESPACE::hn
HWY_AFTER_NAMESPACE();
