#include "tensor/cpu/kernels/families.h"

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

// One list into one flat fp32 tensor, which is how DDP packs live gradients.
bool is_flat_list(const View& index, const View& values) {
  return values.dtype == DType::kFloat32 && index.shape[0] == 1 && index.shape[2] == 1 &&
         index.strides[1] == 1;
}

// Calls move(j, index[j]) for each j in [begin, end).
template <class Move>
void for_each_listed(const char* op, const int64_t* index, int64_t begin, int64_t end, int64_t size,
                     const Move& move) {
  for (int64_t j = begin; j < end; ++j) {
    const int64_t place = index[j];
    if (place < 0 || place >= size) kernel::fail_on_index(op, place, size);
    move(j, place);
  }
}

// Output row `to` takes this share of input row `from`.
struct Term {
  int64_t from;
  int64_t to;
  float weight;
};

std::vector<Term> terms_of(const kernel::Resample& call) {
  const int64_t n = (call.transposed ? call.output : call.input).shape[1];
  const int64_t m = (call.transposed ? call.input : call.output).shape[1];
  std::vector<Term> terms;
  for (int64_t j = 0; j < m; ++j) {
    const auto [first, share] = scalar::taps_of(call.sampling, j, n);
    terms.push_back({first, j, static_cast<float>(1 - share)});
    if (share != 0) terms.push_back({first + 1, j, static_cast<float>(share)});
  }
  if (call.transposed) {
    for (Term& term : terms) std::swap(term.from, term.to);
  }
  return terms;
}

class Indexing final : public Family<kernel::IndexingKernels> {
 public:
  using Family::Family;

  void run(const kernel::Gather& call) override {
    if (is_flat_list(call.index, call.input)) {
      const float* input = call.input.as<float>();
      float* output = call.output.as<float>();
      return context_.for_each_range(
          call.index.count(), kTileElements, [&](int64_t begin, int64_t end) {
            for_each_listed(call.op, call.index.as<int64_t>(), begin, end, call.input.shape[1],
                            [=](int64_t j, int64_t place) { output[j] = input[place]; });
          });
    }
    const int64_t width = size_of(call.input.dtype);
    for_each_stretch(context_, call.op, call.index, call.input.shape[1],
                     [&](int64_t listed, int64_t indexed, int64_t n) {
                       std::copy_n(call.input.as<std::byte>() + indexed * width, n * width,
                                   call.output.as<std::byte>() + listed * width);
                     });
  }

  void run(const kernel::ScatterAdd& call) override {
    if (call.output.dtype != DType::kFloat32) return context_.reference.run(call);
    if (is_flat_list(call.index, call.output)) {
      const float* input = call.input.as<float>();
      float* output = call.output.as<float>();
      return for_each_listed(call.op, call.index.as<int64_t>(), 0, call.index.count(),
                             call.output.shape[1],
                             [=](int64_t j, int64_t place) { output[place] += input[j]; });
    }
    for_each_stretch(context_, call.op, call.index, call.output.shape[1],
                     [&](int64_t listed, int64_t indexed, int64_t n) {
                       loops_.accumulate(call.input.as<float>() + listed, 1,
                                         call.output.as<float>() + indexed, n);
                     });
  }

  void run(const kernel::Scatter& call) override {
    const int64_t width = size_of(call.input.dtype);
    for_each_stretch(context_, call.op, call.index, call.output.shape[1],
                     [&](int64_t listed, int64_t indexed, int64_t n) {
                       std::copy_n(call.input.as<std::byte>() + listed * width, n * width,
                                   call.output.as<std::byte>() + indexed * width);
                     });
  }

  // A tile takes whole columns here too.
  void run(const kernel::Resample& call) override {
    if (call.output.dtype != DType::kFloat32) return context_.reference.run(call);
    const int64_t rows_in = call.input.shape[1];
    const int64_t rows_out = call.output.shape[1];
    const int64_t inner = call.output.shape[2];
    const std::vector<Term> terms = terms_of(call);
    const int64_t strips = divide_up(inner, kRunLength);
    const int64_t per_tile = kTileElements / rows_out / std::clamp<int64_t>(inner, 1, kRunLength);
    context_.for_each_range(
        call.output.shape[0] * strips, per_tile, [&](int64_t begin, int64_t end) {
          for (int64_t strip = begin; strip < end; ++strip) {
            const int64_t first = strip % strips * kRunLength;
            const int64_t width = std::min(kRunLength, inner - first);
            const float* input = call.input.as<float>() + strip / strips * rows_in * inner + first;
            float* output = call.output.as<float>() + strip / strips * rows_out * inner + first;
            for (int64_t row = 0; row < rows_out; ++row)
              std::fill_n(output + row * inner, width, 0.0F);
            for (const auto& [from, to, weight] : terms) {
              loops_.accumulate(input + from * inner, weight, output + to * inner, width);
            }
          }
        });
  }
};

}  // namespace

std::unique_ptr<kernel::IndexingKernels> make_indexing(const SharedContext& context) {
  return std::make_unique<Indexing>(context);
}

}  // namespace coppice::cpu
