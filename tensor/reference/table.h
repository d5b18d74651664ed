#pragma once

#include <Eigen/Core>
#include <cstdint>

#include "tensor/backend/view.h"

namespace coppice::reference {

using Table = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

// A row-major view, with a column for each place on its last axis.
Table load(const View& view);
// All of a row-major view, in one row.
Row load_row(const View& view);
// Channels-last images or weights [N, C, H, W]: a row for each pixel, a column for each channel.
Table load_pixels(const View& view);

// Fills the view's memory in order, so it is the inverse of all three.
void store(const View& view, Table table);

// The matrix product.
Table product(const Table& a, const Table& b);

}  // namespace coppice::reference
