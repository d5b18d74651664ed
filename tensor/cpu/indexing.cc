#include "tensor/cpu/families.h"

namespace coppice::cpu {
namespace {

// Calls move(listed, indexed, n) for each stretch of `n` elements: their offsets in the view that
// has the index's shape, and in the view with `size` rows that the index points into. A tile takes
// whole columns, so that rows are met in order and no two tiles add to one element.
template <class Move>
void for_each_stretch(Context& context, const char* op, const View& index, int64_t size,
                      const Move& move) {
  constexpr int64_t kStripWidth = 256;
  if (index.count() == 0) return;
  const int64_t listed_rows = index.shape[1];
  const int64_t inner = index.shape[2];
  const int64_t strips = divide_up(inner, kStripWidth);
  const int64_t strips_per_tile = kTileElements / (listed_rows * std::min(inner, kStripWidth));
  context.for_each_range(index.shape[0] * strips, strips_per_tile, [&](int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t outer = strip / strips;
      const int64_t first = strip % strips * kStripWidth;
      const int64_t width = std::min(kStripWidth, inner - first);
      const int64_t n = index.strides[2] == 0 ? width : 1;  // One index may serve a whole row.
      for (int64_t j = 0; j < listed_rows; ++j) {
        const int64_t* rows = index.as<int64_t>() + outer * index.strides[0] + j * index.strides[1];
        for (int64_t i = first; i < first + width; i += n) {
          const int64_t row = rows[i * index.strides[2]];
          if (row < 0 || row >= size) kernel::fail_on_index(op, row, size);
          move((outer * listed_rows + j) * inner + i, (outer * size + row) * inner + i, n);
        }
      }
    }
  });
}

class Indexing final : public Family<kernel::IndexingKernels> {
 public:
  using Family::Family;

  void run(const kernel::Gather& call) override {
    const int64_t width = size_of(call.input.dtype);
    for_each_stretch(context_, call.op, call.index, call.input.shape[1],
                     [&](int64_t listed, int64_t indexed, int64_t n) {
                       std::copy_n(call.input.as<std::byte>() + indexed * width, n * width,
                                   call.output.as<std::byte>() + listed * width);
                     });
  }

  void run(const kernel::ScatterAdd& call) override {
    if (call.output.dtype != DType::kFloat32) return context_.reference.run(call);
    for_each_stretch(context_, call.op, call.index, call.output.shape[1],
                     [&](int64_t listed, int64_t indexed, int64_t n) {
                       loops_.accumulate(call.input.as<float>() + listed, 1,
                                         call.output.as<float>() + indexed, n);
                     });
  }
};

}  // namespace

std::unique_ptr<kernel::IndexingKernels> make_indexing(const SharedContext& context) {
  return std::make_unique<Indexing>(context);
}

}  // namespace coppice::cpu
