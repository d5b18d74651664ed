#include "nn/prune/sparse_state.h"

#include <algorithm>
#include <vector>

#include "autograd/ops/ops.h"
#include "base/text.h"

namespace coppice::nn {
namespace {

constexpr const char* kVersionName = "compact_format";
constexpr int64_t kCompactFormat = 1;

Tensor where_kept(const Tensor& mask, const Tensor& weight) {
  return where(mask, weight, 0).value();
}

int64_t bytes_for_bits(int64_t count) { return (count + 7) / 8; }

template <class Value>
Tensor vector_tensor(Runtime& runtime, const std::vector<Value>& values) {
  return Tensor::from(runtime, {std::ssize(values)}, values);
}

Tensor packed_bits(const Tensor& mask) {
  const std::vector<uint8_t> keeps = mask.to_vector<uint8_t>();
  std::vector<uint8_t> bits(bytes_for_bits(mask.count()));
  for (size_t i = 0; i < keeps.size(); ++i) bits[i / 8] |= keeps[i] << i % 8;
  return vector_tensor(mask.runtime(), bits);
}

Tensor unpacked_bits(const Tensor& packed, const Shape& shape) {
  const std::vector<uint8_t> bits = packed.to_vector<uint8_t>();
  std::vector<uint8_t> keeps(shape.count());
  for (size_t i = 0; i < keeps.size(); ++i) keeps[i] = bits[i / 8] >> i % 8 & 1;
  return Tensor::from(packed.runtime(), shape, keeps).to(DType::kBool);
}

Tensor live_values(const Tensor& weight, const Tensor& mask) {
  const std::vector<uint8_t> keeps = mask.to_vector<uint8_t>();
  std::vector<double> values = weight.to_vector<double>();
  size_t live = 0;
  for (size_t i = 0; i < keeps.size(); ++i) {
    if (keeps[i] != 0) values[live++] = values[i];
  }
  values.resize(live);
  return vector_tensor(weight.runtime(), values).to(weight.dtype());
}

Tensor spread_values(const Tensor& live, const Tensor& mask, const std::string& where) {
  const std::vector<uint8_t> keeps = mask.to_vector<uint8_t>();
  if (const int64_t count = std::ranges::count(keeps, 1); count != live.count()) {
    refuse_fmt("{} has {} values for {} bits. Export it again.", where, live.count(), count);
  }
  const std::vector<double> given = live.to_vector<double>();
  std::vector<double> values(keeps.size());
  size_t next = 0;
  for (size_t i = 0; i < keeps.size(); ++i) {
    if (keeps[i] != 0) values[i] = given[next++];
  }
  return Tensor::from(live.runtime(), mask.shape(), values).to(live.dtype());
}

// The bits bound the count, so a damaged file cannot ask for more memory than it takes itself.
Shape shape_for_bits(const LazyTensor& sizes, const LazyTensor& bits, const std::string& where) {
  const auto refuse = [&] {
    refuse_fmt("{} has a shape that does not fit its bits. Export it again.", where);
  };
  if (sizes.dtype != DType::kInt64 || sizes.shape.count() > kMaxRank ||
      bits.dtype != DType::kUInt8) {
    refuse();
  }
  Shape shape;
  int64_t room = 8 * bits.shape.count();
  for (const int64_t size : sizes.get().to_vector<int64_t>()) {
    if (size < 1 || size > room) refuse();
    room /= size;
    shape.push_back(size);
  }
  if (bytes_for_bits(shape.count()) != bits.shape.count()) refuse();
  return shape;
}

// The NAME of each NAME + `suffix`.
std::vector<std::string> names_before(const std::string& suffix, const LazyTensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(suffix)) names.push_back(name.substr(0, name.size() - suffix.size()));
  }
  return names;
}

LazyTensor take(LazyTensors& tensors, const std::string& name, const std::string& source) {
  auto entry = tensors.extract(name);
  if (!entry) refuse_fmt("{}: {} is missing. Save the whole state dict again.", source, name);
  return std::move(entry.mapped());
}

LazyTensor as_mask(const LazyTensor& stored, const std::string& where) {
  return {DType::kBool, stored.shape, [stored, where] {
            const Tensor values = stored.get();
            Tensor mask = values.to(DType::kBool);
            if (values.to_vector<float>() != mask.to_vector<float>()) {
              refuse_fmt("{} holds more than zeros and ones. Give a file with masks.", where);
            }
            return mask;
          }};
}

void unpack_compact(SparseState& state, const std::string& source) {
  const LazyTensor version = take(state.weights, kVersionName, source);
  if (version.shape.count() != 1 || version.get().item() != kCompactFormat) {
    refuse_fmt("{}: its {} is not {}, the one that this Coppice reads. Use a newer Coppice.",
               source, kVersionName, kCompactFormat);
  }
  for (const std::string& name : names_before(".bits", state.weights)) {
    const std::string where = fmt::format("{}: {}", source, name);
    const LazyTensor bits = take(state.weights, name + ".bits", source);
    const LazyTensor values = take(state.weights, name + ".values", source);
    const Shape shape = shape_for_bits(take(state.weights, name + ".shape", source), bits, where);
    const auto mask = [bits, shape] { return unpacked_bits(bits.get(), shape); };
    state.masks[name] = {DType::kBool, shape, mask};
    state.weights[name] = {values.dtype, shape,
                           [=] { return spread_values(values.get(), mask(), where); }};
  }
}

void unpack_pytorch(SparseState& state, const std::string& source) {
  for (const std::string& name : names_before("_orig", state.weights)) {
    if (!state.weights.contains(name + "_mask")) continue;  // Spectral norm has such names too.
    const std::string where = fmt::format("{}: {}_mask", source, name);
    const LazyTensor unpruned = take(state.weights, name + "_orig", source);
    const LazyTensor mask = as_mask(take(state.weights, name + "_mask", source), where);
    if (mask.shape != unpruned.shape) {
      refuse_fmt("{} is {} for a weight of {}. Save the state dict again.", where, mask.shape,
                 unpruned.shape);
    }
    state.masks[name] = mask;
    state.weights[name] = {unpruned.dtype, unpruned.shape,
                           [=] { return where_kept(mask.get(), unpruned.get()); }};
  }
}

}  // namespace

LazyTensors in_pytorch_form(const SparseState& state) {
  LazyTensors tensors = state.weights;
  for (const auto& [name, mask] : state.masks) {
    const LazyTensor weight = take(tensors, name, "the pruned state");
    tensors[name + "_orig"] = weight;
    tensors[name + "_mask"] = {weight.dtype, weight.shape,
                               [weight, get = mask.get] { return get().to(weight.dtype); }};
  }
  return tensors;
}

LazyTensors in_compact_form(const SparseState& state) {
  LazyTensors tensors = state.weights;
  for (const auto& [name, lazy_mask] : state.masks) {
    const LazyTensor weight = take(tensors, name, "the pruned state");
    const auto mask = lazy_mask.get;
    const Tensor keeps = mask();
    const Shape& shape = weight.shape;
    const int64_t live = std::ranges::count(keeps.to_vector<uint8_t>(), 1);
    tensors[name + ".values"] = {
        weight.dtype, {live}, [=] { return live_values(weight.get(), mask()); }};
    tensors[name + ".bits"] = {
        DType::kUInt8, {bytes_for_bits(shape.count())}, [=] { return packed_bits(mask()); }};
    tensors.merge(lazily(
        {{name + ".shape", vector_tensor<int64_t>(keeps.runtime(), {shape.begin(), shape.end()})},
         {kVersionName, Tensor::full(keeps.runtime(), {}, kCompactFormat, {DType::kInt64})}}));
  }
  return tensors;
}

SparseState sparse_state_of(LazyTensors stored, const std::string& source) {
  SparseState state{.weights = std::move(stored)};
  if (state.weights.contains(kVersionName)) unpack_compact(state, source);
  unpack_pytorch(state, source);
  return state;
}

LazyTensors masks_in(LazyTensors stored, const std::string& source) {
  SparseState state = sparse_state_of(std::move(stored), source);
  if (!state.masks.empty()) return state.masks;
  // PyTorch's named_buffers() has the masks among running statistics, and without the weights.
  const std::vector<std::string> names = names_before("_mask", state.weights);
  for (const std::string& name : names) {
    state.masks[name] =
        as_mask(state.weights.at(name + "_mask"), fmt::format("{}: {}", source, name));
  }
  if (!names.empty()) return state.masks;
  for (const auto& [name, tensor] : state.weights) {
    state.masks[name] = as_mask(tensor, fmt::format("{}: {}", source, name));
  }
  if (state.masks.empty()) refuse_fmt("{}: holds no masks. Give a file that does.", source);
  return state.masks;
}

}  // namespace coppice::nn
