#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "tensor/backend/view.h"
#include "tensor/types/dtype.h"
#include "tensor/types/scalar_function.h"

// Unrolls the next loop, so that the arrays it indexes can live in registers.
#ifdef __CUDA_ARCH__
#define COPPICE_UNROLL _Pragma("unroll")
#else
#define COPPICE_UNROLL
#endif

// How kernels convert elements, and move them 16 bytes at a time.
namespace coppice::cuda {

// The type that arithmetic on T is done in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;

template <class T>
COPPICE_SCALAR Wide<T> widen(T value) {
  return value;
}

template <class T>
COPPICE_SCALAR T narrow(Wide<T> value) {
  return static_cast<T>(value);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// The same rounding in one instruction. Only a NaN's payload differs.
template <>
COPPICE_SCALAR BFloat16 narrow<BFloat16>(float value) {
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}
#endif

template <class To, class From>
COPPICE_SCALAR To convert(From value) {
  return narrow<To>(static_cast<Wide<To>>(widen(value)));
}

// Each calls `visitor` with a value of the type that stores `dtype`.
template <class Visitor>
void visit_floating(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kBFloat16) return visitor(BFloat16{});
  if (dtype == DType::kFloat32) return visitor(float{});
  visitor(double{});
}

// With the types of a floating operand and of its result: the same, or fp32 and bf16.
template <class Visitor>
void visit_narrowing(const View& operand, const View& result, const Visitor& visitor) {
  if (operand.dtype != result.dtype) return visitor(float{}, BFloat16{});
  visit_floating(operand.dtype, [&](auto value) { visitor(value, value); });
}

template <class Visitor>
void visit_numeric(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kInt64) return visitor(int64_t{});
  visit_floating(dtype, visitor);
}

// Kernels that only move elements need no more than a type of the right size.
template <class Visitor>
void visit_size(DType dtype, const Visitor& visitor) {
  if (size_of(dtype) == 1) return visitor(uint8_t{});
  if (size_of(dtype) == 2) return visitor(uint16_t{});
  if (size_of(dtype) == 4) return visitor(uint32_t{});
  visitor(uint64_t{});
}

inline constexpr int kPackBytes = 16;

template <class T>
inline constexpr int kPackWidth = kPackBytes / sizeof(T);

// Neighbouring elements that one instruction loads or stores.
template <class T, int kWidth = kPackWidth<T>>
struct alignas(sizeof(T) * kWidth) Pack {
  COPPICE_SCALAR T& operator[](int i) { return values[i]; }
  COPPICE_SCALAR const T& operator[](int i) const { return values[i]; }

  T values[kWidth];
};

// An operand that was left out is aligned too.
COPPICE_SCALAR bool is_aligned(const void* data, int64_t bytes = kPackBytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

template <int kWidth, class T>
COPPICE_SCALAR Pack<T, kWidth> load_pack(const T* data) {
  return *reinterpret_cast<const Pack<T, kWidth>*>(data);
}

// `data` is in global memory.
template <int kWidth, class T>
COPPICE_SCALAR void store_pack(T* data, const Pack<T, kWidth>& pack) {
#ifdef __CUDA_ARCH__
  // In unrolled loops, nvcc splits a plain assignment into a store for each element.
  if constexpr (sizeof pack == sizeof(uint4)) {
    uint4 words;
    memcpy(&words, &pack, sizeof words);
    __stwb(reinterpret_cast<uint4*>(data), words);
    return;
  }
#endif
  *reinterpret_cast<Pack<T, kWidth>*>(data) = pack;
}

// With `kWhole`, packs are aligned and complete. Without, the first `count` elements are moved one
// by one, and the rest read as 0. A sum then has the same order either way.
template <bool kWhole, class T>
COPPICE_SCALAR Pack<T> load_some(const T* data, [[maybe_unused]] int64_t count) {
  if constexpr (kWhole) {
    return load_pack<kPackWidth<T>>(data);
  } else {
    Pack<T> pack;
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) pack[i] = i < count ? data[i] : T{};
    return pack;
  }
}

template <bool kWhole, class T>
COPPICE_SCALAR void store_some(T* data, [[maybe_unused]] int64_t count, const Pack<T>& pack) {
  if constexpr (kWhole) {
    store_pack(data, pack);
  } else {
    COPPICE_UNROLL
    for (int i = 0; i < kPackWidth<T>; ++i) {
      if (i < count) data[i] = pack[i];
    }
  }
}

// Calls `visitor` with std::true_type if rows of `length` elements at each of `data` are made of
// whole packs, and else with std::false_type. The 8-byte types are not worth a second kernel.
template <class T, class Visitor>
void visit_packing(int64_t length, std::initializer_list<const void*> data,
                   const Visitor& visitor) {
  if constexpr (sizeof(T) < 8) {
    bool whole = length % kPackWidth<T> == 0;
    for (const void* start : data) whole = whole && is_aligned(start);
    if (whole) return visitor(std::true_type{});
  }
  visitor(std::false_type{});
}

}  // namespace coppice::cuda
