#pragma once

#include <cstdint>
#include <memory>

// Each family's kernels for one stream, whose context must outlive them.
namespace coppice::kernel {

class ConvolutionKernels;
class ElementwiseKernels;
class IndexingKernels;
class LayerNormKernels;
class MatmulKernels;
class NormalizationKernels;
class OptimizerKernels;
class PoolingKernels;
class ReductionKernels;
struct Copy;
struct CopyMany;

}  // namespace coppice::kernel

namespace coppice::cuda {

class StreamContext;

// When a family opens its library. That is slow, and most streams never need one.
enum class OpenLibrary { kNow, kOnFirstUse };

std::unique_ptr<kernel::ConvolutionKernels> make_convolution(StreamContext& context,
                                                             OpenLibrary when);
std::unique_ptr<kernel::MatmulKernels> make_matmul(StreamContext& context, OpenLibrary when);

std::unique_ptr<kernel::ElementwiseKernels> make_elementwise(StreamContext& context);
std::unique_ptr<kernel::ConvolutionKernels> make_direct_convolution(StreamContext& context);
std::unique_ptr<kernel::IndexingKernels> make_indexing(StreamContext& context);
std::unique_ptr<kernel::LayerNormKernels> make_layer_norm(StreamContext& context);
std::unique_ptr<kernel::NormalizationKernels> make_normalization(StreamContext& context);
std::unique_ptr<kernel::OptimizerKernels> make_optimizer(StreamContext& context);
std::unique_ptr<kernel::PoolingKernels> make_pooling(StreamContext& context);
std::unique_ptr<kernel::ReductionKernels> make_reduction(StreamContext& context);

// Copies of adjacent int64 or floating elements share a launch. This one leaves the others undone.
bool can_share_launch(const kernel::Copy& copy);
void launch_shared_copies(StreamContext& context, const kernel::CopyMany& call);

// `log` is a count, and then `capacity` pairs. This adds `mark` and the device's time in
// nanoseconds.
void launch_stamp(const StreamContext& context, int64_t* log, int64_t capacity, int64_t mark);

}  // namespace coppice::cuda
