#pragma once

#include <utility>

namespace weft {

// Owns one handle of a C library, and gives it to `Release` at the end of the scope.
template <class T, auto Release>
class Handle {
 public:
  Handle() = default;
  explicit Handle(T value) : value_(value), owned_(true) {}
  Handle(Handle&& other) noexcept : value_(other.value_), owned_(std::exchange(other.owned_, false)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(value_, other.value_);
    std::swap(owned_, other.owned_);
    return *this;
  }
  ~Handle() {
    if (owned_) Release(value_);
  }

  T get() const { return value_; }
  explicit operator bool() const { return owned_; }

  // Gives up ownership, for a caller that must see the result of releasing.
  T release() {
    owned_ = false;
    return value_;
  }

 private:
  T value_{};
  bool owned_ = false;
};

}  // namespace weft
