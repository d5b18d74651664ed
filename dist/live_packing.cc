#include "dist/live_packing.h"

namespace coppice::dist {
namespace {

constexpr const char* kOp = "DataParallel";

// The indexing kernels take [outer, n, inner].
Tensor column(const Tensor& flat) { return flat.reshape({1, flat.count(), 1}); }

Tensor index_of(Runtime& runtime, const std::vector<int64_t>& places) {
  Tensor index = Tensor::empty(runtime, {1, std::ssize(places), 1},
                               {.dtype = DType::kInt64, .purpose = Purpose::kCommunication});
  index.write_bytes(places.data(), index.bytes());
  return index;
}

}  // namespace

LivePacking::LivePacking(const Tensor& flat, const std::vector<int64_t>& places)
    : flat_(flat),
      places_(index_of(flat.runtime(), places)),
      store_(Tensor::zeros(flat.runtime(), {std::ssize(places) + 1},
                           {.dtype = flat.dtype(), .purpose = Purpose::kCommunication})),
      packed_(store_.slice(0, 0, std::ssize(places))) {
  // A GPU scatters one list on one thread, to keep its order, so there the way back is a gather.
  if (flat.runtime().device().is_host()) return;
  std::vector<int64_t> sources(flat.count(), std::ssize(places));
  for (int64_t i = 0; i < std::ssize(places); ++i) sources[places[i]] = i;
  sources_ = index_of(flat.runtime(), sources);
}

void LivePacking::pack() const {
  flat_.runtime().launch(kernel::Gather{kOp, column(flat_), places_, column(packed_)});
  packed_.mark_changed();
}

void LivePacking::unpack() const {
  Runtime& runtime = flat_.runtime();
  if (sources_.is_defined()) {
    runtime.launch(kernel::Gather{kOp, column(store_), sources_, column(flat_)});
    flat_.mark_changed();
    return;
  }
  flat_.fill(-0.0);  // Adding to +0 would turn a gradient of -0 into +0.
  runtime.launch(kernel::ScatterAdd{kOp, column(packed_), places_, column(flat_)});
}

}  // namespace coppice::dist
