#include "nn/io/torch_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace coppice::nn {
namespace {

template <class Integer>
double whole(uint64_t bits) {
  return static_cast<double>(static_cast<Integer>(bits));
}

// Which bit patterns are no finite numbers. PyTorch's names end in the last two.
enum class Special { kIeee, kFn, kFnuz };

template <int kExponentBits, int kFractionBits, Special kSpecial>
double small_float(uint64_t bits) {
  constexpr int kSign = 1 << (kExponentBits + kFractionBits);
  constexpr int kOne = 1 << kFractionBits;
  constexpr int kBias = (1 << (kExponentBits - 1)) - (kSpecial == Special::kFnuz ? 0 : 1);
  const int rest = static_cast<int>(bits % kSign);
  const int exponent = rest / kOne;
  double size = std::ldexp(rest % kOne + (exponent > 0 ? kOne : 0),
                           std::max(exponent, 1) - kBias - kFractionBits);
  if (kSpecial == Special::kIeee && rest >= kSign - kOne) size = rest % kOne == 0 ? INFINITY : NAN;
  if (kSpecial == Special::kFn && rest == kSign - 1) size = NAN;
  if (kSpecial == Special::kFnuz && bits == kSign) size = NAN;
  return bits >= kSign ? -size : size;
}

// The first rows are in the order of DType.
constexpr auto kTypes = std::to_array<TorchType>({
    {"torch.BoolStorage", 1, DType::kBool, whole<bool>},
    {"torch.ByteStorage", 1, DType::kUInt8},
    {"torch.LongStorage", 8, DType::kInt64},
    {"torch.BFloat16Storage", 2, DType::kBFloat16},
    {"torch.FloatStorage", 4, DType::kFloat32},
    {"torch.DoubleStorage", 8, DType::kFloat64},
    {"torch.storage.UntypedStorage", 1, DType::kUInt8},
    {"torch.CharStorage", 1, DType::kInt64, whole<int8_t>},
    {"torch.ShortStorage", 2, DType::kInt64, whole<int16_t>},
    {"torch.IntStorage", 4, DType::kInt64, whole<int32_t>},
    {"torch.uint16", 2, DType::kInt64, whole<uint16_t>},
    {"torch.uint32", 4, DType::kInt64, whole<uint32_t>},
    {"torch.uint64", 8, DType::kInt64},
    {"torch.HalfStorage", 2, DType::kFloat32, small_float<5, 10, Special::kIeee>},
    {"torch.float8_e5m2", 1, DType::kFloat32, small_float<5, 2, Special::kIeee>},
    {"torch.float8_e4m3fn", 1, DType::kFloat32, small_float<4, 3, Special::kFn>},
    {"torch.float8_e5m2fnuz", 1, DType::kFloat32, small_float<5, 2, Special::kFnuz>},
    {"torch.float8_e4m3fnuz", 1, DType::kFloat32, small_float<4, 3, Special::kFnuz>},
});

}  // namespace

const TorchType* torch_type_named(std::string_view name) {
  const auto* const type = std::ranges::find(kTypes, name, &TorchType::name);
  return type == kTypes.end() ? nullptr : type;
}

const TorchType& torch_type_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)); }

Tensor tensor_from_storage(Runtime& runtime, const TorchType& type, std::string_view bytes,
                           const Shape& shape, const Strides& strides) {
  Tensor tensor =
      Tensor::empty(runtime, shape, {.dtype = type.dtype, .purpose = Purpose::kSnapshots});
  if (shape.count() == 0) return tensor;
  const int64_t count = std::ssize(bytes) / type.size;
  const Tensor flat =
      Tensor::empty(runtime, {count}, {.dtype = type.widen ? DType::kFloat64 : type.dtype});
  if (type.widen == nullptr) {
    flat.write_bytes(bytes.data(), flat.bytes());
  } else {
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) {
      uint64_t bits = 0;
      std::memcpy(&bits, bytes.data() + i * type.size, type.size);
      values[i] = type.widen(bits);
    }
    flat.write_bytes(values.data(), flat.bytes());
  }
  tensor.copy_from(flat.as_strided(shape, strides, 0));
  return tensor;
}

}  // namespace coppice::nn
