// Printing tensors. The layout and the choice of notation follow PyTorch's defaults.

#include <algorithm>
#include <cmath>
#include <ostream>
#include <span>

#include "base/text.h"
#include "tensor/tensor.h"

namespace coppice {
namespace {

constexpr int64_t kMostElements = 1000;  // A larger tensor is summarised.
constexpr int64_t kEdgeItems = 3;
constexpr int64_t kLineWidth = 80;
constexpr std::string_view kPrefix = "tensor(";

// Copies both ends of each axis on which `to` is shorter than `from`.
void copy_edges(const Tensor& from, const Tensor& to, int axis = 0) {
  if (axis == from.rank()) return to.copy_from(from);
  const int64_t size = from.size(axis);
  if (size == to.size(axis)) return copy_edges(from, to, axis + 1);
  copy_edges(from.slice(axis, 0, kEdgeItems), to.slice(axis, 0, kEdgeItems), axis + 1);
  copy_edges(from.slice(axis, size - kEdgeItems, size), to.slice(axis, kEdgeItems, 2 * kEdgeItems),
             axis + 1);
}

Tensor shown_part(const Tensor& tensor) {
  if (tensor.count() <= kMostElements) return tensor;
  Shape shape;
  for (const int64_t size : tensor.shape()) shape.push_back(std::min(size, 2 * kEdgeItems));
  Tensor edges = Tensor::empty(tensor.runtime(), shape, {tensor.dtype()});
  copy_edges(tensor, edges);
  return edges;
}

// One for each element, in row-major order.
struct Cells {
  void add(std::string text, bool sets_width = true) {
    if (sets_width) width = std::max(width, std::ssize(text));
    texts.push_back(std::move(text));
  }

  std::vector<std::string> texts;
  int64_t width = 1;  // Shorter texts are padded to it.
};

// All values get one notation. Zeros, infinities and NaNs have no say in it, or in the width.
Cells float_cells(const std::vector<double>& values) {
  const auto is_ordinary = [](double value) { return std::isfinite(value) && value != 0; };
  double least = INFINITY;
  double most = 0;
  bool are_whole = true;
  for (const double value : values) {
    if (!is_ordinary(value)) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
    are_whole = are_whole && value == std::ceil(value);
  }
  const bool is_scientific = most / least > 1000 || most > 1e8 || least < 1e-4;
  const auto text_of = [&](double value) -> std::string {
    if (std::isnan(value)) return "nan";
    if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
    if (is_scientific) return fmt::format("{:.4e}", value);
    return are_whole ? fmt::format("{:.0f}.", value) : fmt::format("{:.4f}", value);
  };
  Cells cells;
  for (const double value : values) cells.add(text_of(value), is_ordinary(value));
  return cells;
}

Cells cells_of(const Tensor& tensor) {
  if (is_floating(tensor.dtype())) return float_cells(tensor.to_vector<double>());
  Cells cells;
  for (const int64_t value : tensor.to_vector<int64_t>()) {
    cells.add(tensor.dtype() == DType::kBool ? fmt::to_string(value != 0) : fmt::to_string(value));
  }
  return cells;
}

// The brackets of `axis` and of those inside it. `shown` is `shape` without what is left out.
std::string nested(std::span<const std::string> texts, int64_t width, const Shape& shape,
                   const Shape& shown, int axis) {
  if (axis == shape.rank()) return fmt::format("{:>{}}", texts[0], width);
  const int inner_axes = shape.rank() - axis - 1;
  const size_t each = texts.size() / shown[axis];
  std::vector<std::string> entries;
  for (int64_t i = 0; i < shown[axis]; ++i) {
    if (i == kEdgeItems && shown[axis] < shape[axis])
      entries.emplace_back(inner_axes > 0 ? "..." : " ...");
    entries.push_back(nested(texts.subspan(i * each, each), width, shape, shown, axis + 1));
  }

  const int64_t indent = std::ssize(kPrefix) + axis;
  const int64_t per_line =
      inner_axes > 0 ? 1 : std::max<int64_t>((kLineWidth - indent) / (width + 2), 1);
  const std::string line_break =
      ',' + std::string(std::max(inner_axes, 1), '\n') + std::string(indent + 1, ' ');
  std::string text = '[' + entries[0];
  for (int64_t i = 1; i < std::ssize(entries); ++i)
    text += (i % per_line == 0 ? line_break : ", ") + entries[i];
  return text + ']';
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.is_defined()) return "tensor(undefined)";
  const bool is_empty = tensor.count() == 0;
  std::string text(kPrefix);
  if (is_empty) {
    text += "[]";
  } else {
    const Tensor shown = shown_part(tensor);
    const Cells cells = cells_of(shown);
    text += nested(cells.texts, cells.width, tensor.shape(), shown.shape(), 0);
  }

  // What the values do not tell.
  if (is_empty ? tensor.rank() > 1 : tensor.count() > kMostElements)
    text += fmt::format(", shape={}", tensor.shape());
  const DType dtype = tensor.dtype();
  const bool is_implied =
      dtype == DType::kFloat32 || (!is_empty && (dtype == DType::kInt64 || dtype == DType::kBool));
  if (!is_implied) text += fmt::format(", dtype={}", dtype);
  const Device& device = tensor.runtime().device();
  if (!device.is_host()) text += fmt::format(", device='{}'", device.name());
  return text + ')';
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace coppice
