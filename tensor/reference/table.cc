#include "tensor/reference/table.h"

#include "tensor/reference/elements.h"

namespace coppice::reference {
namespace {

View memory_of(const View& view) { return {view.data, view.dtype, {view.count()}, {1}}; }
View memory_of(Table& table) { return {table.data(), DType::kFloat64, {table.size()}, {1}}; }

Table load_as(const View& view, int64_t rows, int64_t columns) {
  Table table(rows, columns);
  convert(memory_of(view), memory_of(table));
  return table;
}

}  // namespace

Table load(const View& view) {
  const int last = view.shape.rank() - 1;
  Shape rows = view.shape;
  rows.erase(last);
  return load_as(view, rows.count(), view.shape[last]);
}

Row load_row(const View& view) { return load_as(view, 1, view.count()); }

Table load_pixels(const View& view) {
  return load_as(view, view.shape[0] * view.shape[2] * view.shape[3], view.shape[1]);
}

void store(const View& view, Table table) { convert(memory_of(table), memory_of(view)); }

Table product(const Table& a, const Table& b) {
  Table result = Table::Zero(a.rows(), b.cols());
  // Row by row, so that a row of the result does not depend on how many others there are.
  for (int64_t row = 0; row < a.rows(); ++row) {
    for (int64_t k = 0; k < a.cols(); ++k) result.row(row) += a(row, k) * b.row(k);
  }
  return result;
}

}  // namespace coppice::reference
