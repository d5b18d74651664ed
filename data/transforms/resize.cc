#include "data/transforms/resize.h"

#include <algorithm>

#include "base/text.h"

namespace coppice::data {
namespace {

// Few enough for a strip to stay in the cache, and enough to fill a vector with one channel.
constexpr int64_t kStripRows = 32;

// Blending whole lines vectorises for any number of channels, and blending neighbours along a row
// does not. So each strip of rows is turned on its side, which makes a line of each column.
void resize_width(const ImageView& input, const Filter& columns, const Picture& output,
                  ResizeScratch& scratch, BlendLines blend) {
  const int64_t rows = std::min(kStripRows, input.height);
  const Picture strip = picture_in(scratch.strip, {input.width, rows}, input.channels);
  const Picture resized = picture_in(scratch.resized_strip, {output.width, rows}, input.channels);
  for (int64_t next = 0; next < input.height; next += rows) {
    const int64_t top = std::min(next, input.height - rows);
    transpose_bytes({input.row(top), input.row_bytes}, rows, input.width * input.channels,
                    {strip.pixels, rows});
    for (int64_t x = 0; x < output.width; ++x) {
      blend({strip.row(columns.first(x)), strip.row_bytes()}, columns.weights(x), resized.row(x),
            resized.row_bytes());
    }
    transpose_bytes({resized.pixels, rows}, output.row_bytes(), rows,
                    {output.row(top), output.row_bytes()});
  }
}

}  // namespace

void resize(const ImageView& input, const Filter& rows, const Filter& columns,
            const Picture& output, ResizeScratch& scratch, BlendLines blend) {
  if (input.height != rows.source().size() || input.width != columns.source().size() ||
      output.size() != ImageSize{rows.size(), columns.size()} ||
      output.channels != input.channels) {
    fail_fmt("resize: the filters do not fit an input of {}x{} and an output of {}x{}",
             input.height, input.width, output.height, output.width);
  }
  const Picture halfway =
      picture_in(scratch.resized_rows, {input.height, output.width}, input.channels);
  resize_width(input, columns, halfway, scratch, blend);
  for (int64_t y = 0; y < output.height; ++y) {
    blend({halfway.row(rows.first(y)), halfway.row_bytes()}, rows.weights(y), output.row(y),
          output.row_bytes());
  }
}

Region source_region(const Filter& rows, const Filter& columns) {
  return {rows.source().begin, columns.source().begin, rows.source().size(),
          columns.source().size()};
}

}  // namespace coppice::data
