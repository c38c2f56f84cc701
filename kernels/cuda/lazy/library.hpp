#pragma once

#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/enum_params.hpp>
#include <tuple>

// NVIDIA's libraries are opened at their first call. Linked in the usual way, they would cost every process some 200
// MB, even on CPUs, and the program would not start on a node that lacks one. The files of this folder define each
// function that Weft calls, with the vendor's own name and prototype, as a jump into the library.
namespace weft::lazy {

class Library {
 public:
  // The loader looks for `file` as usual, and then in `folder`, where the build found it.
  Library(const char* file, const char* folder) : file_(file), folder_(folder) {}

  // Throws if the library or the function is missing.
  void* find(const char* function);

  // Enters a function in the list that check_all() goes through.
  bool declare(const char* function);

 private:
  const char* file_;
  const char* folder_;
  void* handle_ = nullptr;
};

// Throws unless every function of this program can be found in its library. Returns how many there are.
int check_all();

template <class Function>
struct Prototype;

template <class R, class... Params>
struct Prototype<R(Params...)> {
  using Result = R;
  template <int kIndex>
  using Param = std::tuple_element_t<kIndex, std::tuple<Params...>>;
};

}  // namespace weft::lazy

#define WEFT_LAZY_PARAM(z, index, function) weft::lazy::Prototype<decltype(function)>::Param<index> p##index

// Defines `function`, which has `arity` parameters. Any other number does not compile.
#define WEFT_LAZY(library, function, arity)                                                        \
  [[maybe_unused]] static const bool function##_declared = (library).declare(#function);           \
  extern "C" weft::lazy::Prototype<decltype(function)>::Result function(                           \
      BOOST_PP_ENUM(arity, WEFT_LAZY_PARAM, function)) {                                           \
    static const auto target = reinterpret_cast<decltype(&(function))>((library).find(#function)); \
    return target(BOOST_PP_ENUM_PARAMS(arity, p));                                                 \
  }
