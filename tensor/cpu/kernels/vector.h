#pragma once

#include <cstdint>
#include <cstring>

#include "tensor/cpu/kernels/images.h"
#include "tensor/types/dtype.h"

// One register of floats, for the files that are compiled once for each instruction set. They may
// call nothing that is inline but not always inlined: the linker could hand its AVX-512 copy to
// the whole program.
namespace coppice::cpu::COPPICE_ISA {

inline constexpr int64_t kLanes = COPPICE_LANES;

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Quad = float __attribute__((vector_size(16)));
using Single = float __attribute__((vector_size(4)));

// The integers that go with a vector of floats. g++ would drop the attribute of a `using` here.
template <class Floats>
struct Bits {
  typedef uint32_t Wide __attribute__((vector_size(sizeof(Floats))));
  typedef uint16_t Narrow __attribute__((vector_size(sizeof(Floats) / 2)));
};

template <class Floats = Vector>
COPPICE_SCALAR Floats load(const float* from) {
  Floats value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Floats = Vector>
COPPICE_SCALAR Floats load(const BFloat16* from) {
  typename Bits<Floats>::Narrow bits;
  std::memcpy(&bits, from, sizeof bits);
  return reinterpret_cast<Floats>(__builtin_convertvector(bits, typename Bits<Floats>::Wide) << 16);
}

template <class Floats>
COPPICE_SCALAR void store(float* to, Floats value) {
  std::memcpy(to, &value, sizeof value);
}

// Rounds as BFloat16's constructor does.
template <class Floats>
COPPICE_SCALAR void store(BFloat16* to, Floats value) {
  const auto wide = reinterpret_cast<typename Bits<Floats>::Wide>(value);
  const auto is_number = value == value;  // NOLINT(misc-redundant-expression)
  const auto rounded = is_number ? wide + 0x7fffU + (wide >> 16 & 1U) : wide | 0x00400000U;
  const auto bits = __builtin_convertvector(rounded >> 16, typename Bits<Floats>::Narrow);
  std::memcpy(static_cast<void*>(to), &bits, sizeof bits);
}

// Transposes the 4 x 4 block that each group of four lanes forms. No lane leaves its group, which
// is what makes these shuffles cheap.
COPPICE_SCALAR void transpose_quads(Vector (&v)[4]) {
#if COPPICE_LANES == 4
#define COPPICE_EACH_QUAD(pattern) pattern(0)
#elif COPPICE_LANES == 8
#define COPPICE_EACH_QUAD(pattern) pattern(0), pattern(4)
#else
#define COPPICE_EACH_QUAD(pattern) pattern(0), pattern(4), pattern(8), pattern(12)
#endif
#define COPPICE_EVEN(i) (i), (i) + 2, kLanes + (i), kLanes + (i) + 2
#define COPPICE_ODD(i) (i) + 1, (i) + 3, kLanes + (i) + 1, kLanes + (i) + 3
  for (int round = 0; round < 2; ++round) {
    const Vector even01 = __builtin_shufflevector(v[0], v[1], COPPICE_EACH_QUAD(COPPICE_EVEN));
    const Vector even23 = __builtin_shufflevector(v[2], v[3], COPPICE_EACH_QUAD(COPPICE_EVEN));
    const Vector odd01 = __builtin_shufflevector(v[0], v[1], COPPICE_EACH_QUAD(COPPICE_ODD));
    const Vector odd23 = __builtin_shufflevector(v[2], v[3], COPPICE_EACH_QUAD(COPPICE_ODD));
    v[0] = even01;
    v[1] = even23;
    v[2] = odd01;
    v[3] = odd23;
  }
#undef COPPICE_ODD
#undef COPPICE_EVEN
#undef COPPICE_EACH_QUAD
}

template <class Half>
COPPICE_SCALAR auto joined(Half low, Half high) {
  if constexpr (sizeof(Half) == sizeof(Quad)) {
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
  } else {
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  }
}

template <int index>
COPPICE_SCALAR Quad quad_of(Vector v) {
  constexpr int kFirst = 4 * index % kLanes;
  return __builtin_shufflevector(v, v, kFirst, kFirst + 1, kFirst + 2, kFirst + 3);
}

// Lane l of v[i] becomes rows[l][offset + i].
template <class T>
COPPICE_SCALAR void load_transposed(const T* const (&rows)[kLanes], int64_t offset,
                                    Vector (&v)[4]) {
  for (int i = 0; i < 4; ++i) {
    const auto quad = [&](int index) { return load<Quad>(rows[i + 4 * index] + offset); };
#if COPPICE_LANES == 4
    v[i] = quad(0);
#elif COPPICE_LANES == 8
    v[i] = joined(quad(0), quad(1));
#else
    v[i] = joined(joined(quad(0), quad(1)), joined(quad(2), quad(3)));
#endif
  }
  transpose_quads(v);
}

// The inverse, which spoils `v`.
template <class T>
COPPICE_SCALAR void store_transposed(T* const (&rows)[kLanes], int64_t offset, Vector (&v)[4]) {
  transpose_quads(v);
  for (int i = 0; i < 4; ++i) {
    store(rows[i] + offset, quad_of<0>(v[i]));
    if constexpr (kLanes > 4) store(rows[(i + 4) % kLanes] + offset, quad_of<1>(v[i]));
    if constexpr (kLanes > 8) {
      store(rows[(i + 8) % kLanes] + offset, quad_of<2>(v[i]));
      store(rows[(i + 12) % kLanes] + offset, quad_of<3>(v[i]));
    }
  }
}

// Element i is the sum of the lanes of v[i]. It spoils `v`.
COPPICE_SCALAR Quad sum_lanes(Vector (&v)[4]) {
  transpose_quads(v);
  const Vector sums = (v[0] + v[1]) + (v[2] + v[3]);
  Quad total = quad_of<0>(sums);
  if constexpr (kLanes > 4) total += quad_of<1>(sums);
  if constexpr (kLanes > 8) total += quad_of<2>(sums) + quad_of<3>(sums);
  return total;
}

// Calls body(elements), with a pointer of the array's type.
template <class Array, class Body>
COPPICE_SCALAR void with_elements(const Array& array, const Body& body) {
  if (array.is_bf16) {
    body(static_cast<BFloat16*>(array.data));
  } else {
    body(static_cast<float*>(array.data));
  }
}

COPPICE_SCALAR Vector broadcast(float value) { return value - Vector{}; }

// Like with_elements(), for an array that may be read through a norm: calls body(elements,
// reader_for). Given a function that picks a vector from an array of coefficients, reader_for()
// returns one that reads the vector at a pointer. The bits are those of the norm's own loops.
template <class Array, class Body>
COPPICE_SCALAR void with_reader(const Array& array, const Body& body) {
  if (array.norm == nullptr) {
    return with_elements(array, [&](const auto* elements) {
      body(elements, [](const auto& pick) {
        return [](const auto* x) { return load<decltype(pick(nullptr))>(x); };
      });
    });
  }
  const PendingNorm norm = *array.norm;
  const NormCoefficients& k = norm.k;
  const auto* elements = static_cast<const float*>(array.data);
  if (norm.is_backward) {
    return body(elements, [&](const auto& pick) {
      using Floats = decltype(pick(nullptr));
      return [mean = pick(k.mean), slope = pick(k.slope), shift = pick(k.shift),
              scale = pick(k.scale), to_grad = norm.to_grad](const float* x) {
        const Floats through_statistics = (load<Floats>(x) - mean) * slope + shift;
        return load<Floats>(moved(x, to_grad)) * scale + through_statistics;
      };
    });
  }
  body(elements, [&](const auto& pick) {
    using Floats = decltype(pick(nullptr));
    return [mean = pick(k.mean), scale = pick(k.scale), shift = pick(k.shift),
            lowest = norm.lowest - Floats{}, highest = norm.highest - Floats{}](const float* x) {
      const Floats y = (load<Floats>(x) - mean) * scale + shift;
      const Floats raised = y < lowest ? lowest : y;
      return raised > highest ? highest : raised;
    };
  });
}

// For reader_for(), where a vector holds the channels from `first` on.
template <class Floats = Vector>
COPPICE_SCALAR auto channels_from(int64_t first) {
  return [first](const float* coefficients) { return load<Floats>(coefficients + first); };
}

// Covers [begin, end) by calls of body.operator()<Floats>(first): whole vectors, then quads, and
// then single floats if those are the `Smallest`.
template <class Smallest = Single, class Body>
COPPICE_SCALAR void for_each_vector(int64_t begin, int64_t end, const Body& body) {
  for (; begin + kLanes <= end; begin += kLanes) body.template operator()<Vector>(begin);
  if constexpr (kLanes > 4) {
    for (; begin + 4 <= end; begin += 4) body.template operator()<Quad>(begin);
  }
  if constexpr (sizeof(Smallest) == sizeof(Single)) {
    for (; begin < end; ++begin) body.template operator()<Single>(begin);
  }
}

}  // namespace coppice::cpu::COPPICE_ISA
