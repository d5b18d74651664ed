// Every public name, under the header that gives it. Names may be added, and never changed or
// removed: this file compiles only while that holds. docs/library.md says what else that promise
// covers.

#include "coppice/tensor.h"

namespace public_names {
using coppice::allclose;
using coppice::AllcloseOptions;
using coppice::Balance;
using coppice::BFloat16;
using coppice::operator<<;
using coppice::CapturedStep;
using coppice::cpu_device;
using coppice::CpuOptions;
using coppice::cuda_device;
using coppice::CudaOptions;
using coppice::DeviceFactory;
using coppice::DType;
using coppice::Error;
using coppice::fail;
using coppice::InputError;
using coppice::Layout;
using coppice::lazily;
using coppice::LazyTensor;
using coppice::LazyTensors;
using coppice::Ledger;
using coppice::load_safetensors;
using coppice::NamedTensors;
using coppice::open_safetensors;
using coppice::Purpose;
using coppice::Random;
using coppice::RandomKey;
using coppice::Range;
using coppice::refuse_input;
using coppice::Resource;
using coppice::Runtime;
using coppice::SafetensorsMetadata;
using coppice::save_safetensors;
using coppice::Shape;
using coppice::Tensor;
using coppice::TensorOptions;
using coppice::to_string;
}  // namespace public_names

#include "coppice/autograd.h"

namespace public_names {
using coppice::abs;
using coppice::argmax;
using coppice::argmin;
using coppice::attention;
using coppice::Autocast;
using coppice::avg_pool2d;
using coppice::Axes;
using coppice::Backward;
using coppice::batch_norm;
using coppice::BatchNormOptions;
using coppice::cast;
using coppice::cat;
using coppice::checkpoint;
using coppice::Checkpointed;
using coppice::clamp;
using coppice::conv2d;
using coppice::ConvOptions;
using coppice::cross_entropy;
using coppice::dropout;
using coppice::embedding;
using coppice::equal;
using coppice::exp;
using coppice::expand;
using coppice::flatten;
using coppice::gather;
using coppice::gelu;
using coppice::global_avg_pool2d;
using coppice::Hook;
using coppice::index_select;
using coppice::is_recomputing;
using coppice::label_rank;
using coppice::layer_norm;
using coppice::leaky_relu;
using coppice::linear;
using coppice::log;
using coppice::log_softmax;
using coppice::matmul;
using coppice::max;
using coppice::max_pool2d;
using coppice::maximum;
using coppice::mean;
using coppice::min;
using coppice::minimum;
using coppice::mse_loss;
using coppice::NoGrad;
using coppice::NormFusion;
using coppice::not_equal;
using coppice::Operand;
using coppice::operator*;
using coppice::operator+;
using coppice::operator-;
using coppice::operator/;
using coppice::operator<;
using coppice::operator<=;
using coppice::operator>;
using coppice::operator>=;
using coppice::gradcheck;
using coppice::GradcheckOptions;
using coppice::Graph;
using coppice::OpKind;
using coppice::PackHook;
using coppice::permute;
using coppice::PoolOptions;
using coppice::pow;
using coppice::record_op;
using coppice::Reduction;
using coppice::relu;
using coppice::reshape;
using coppice::SavedTensorHook;
using coppice::select;
using coppice::self_attention;
using coppice::sigmoid;
using coppice::Size2d;
using coppice::slice;
using coppice::softmax;
using coppice::sqrt;
using coppice::squeeze;
using coppice::stack;
using coppice::sum;
using coppice::tanh;
using coppice::trace_graph;
using coppice::transpose;
using coppice::unsqueeze;
using coppice::Variable;
using coppice::variance;
using coppice::where;
}  // namespace public_names

#include "coppice/nn.h"

namespace public_names {
using coppice::nn::Adadelta;
using coppice::nn::AdadeltaOptions;
using coppice::nn::Adam;
using coppice::nn::AdamOptions;
using coppice::nn::Amount;
using coppice::nn::attach_masks;
using coppice::nn::AvgPool2d;
using coppice::nn::BatchNorm1d;
using coppice::nn::BatchNorm2d;
using coppice::nn::blocks_of;
using coppice::nn::Buffer;
using coppice::nn::ChannelGroup;
using coppice::nn::ChannelGroups;
using coppice::nn::ChannelOptions;
using coppice::nn::ChannelScores;
using coppice::nn::checkpoint_blocks;
using coppice::nn::choose_channels;
using coppice::nn::choose_channels_like;
using coppice::nn::clip_grad_norm;
using coppice::nn::Conv2d;
using coppice::nn::Conv2dOptions;
using coppice::nn::cosine_schedule;
using coppice::nn::Criterion;
using coppice::nn::Density;
using coppice::nn::density_of;
using coppice::nn::Dropout;
using coppice::nn::Embedding;
using coppice::nn::EncoderBlock;
using coppice::nn::find_channel_groups;
using coppice::nn::Flatten;
using coppice::nn::GELU;
using coppice::nn::GlobalAvgPool2d;
using coppice::nn::group_magnitude_criterion;
using coppice::nn::Initializer;
using coppice::nn::KeptChannels;
using coppice::nn::KeptCounts;
using coppice::nn::lamp_criterion;
using coppice::nn::LayerNorm;
using coppice::nn::LeakyReLU;
using coppice::nn::lenet300;
using coppice::nn::Linear;
using coppice::nn::LinearOptions;
using coppice::nn::load_masks;
using coppice::nn::load_weights;
using coppice::nn::magnitude_criterion;
using coppice::nn::masks_of;
using coppice::nn::MaxPool2d;
using coppice::nn::ModelSpec;
using coppice::nn::Module;
using coppice::nn::modules_of_size;
using coppice::nn::modules_of_type;
using coppice::nn::MovingAverage;
using coppice::nn::norm_scale_criterion;
using coppice::nn::NormOptions;
using coppice::nn::OnnxOptions;
using coppice::nn::Optimizer;
using coppice::nn::Parameter;
using coppice::nn::ParameterGroup;
using coppice::nn::ParameterGroups;
using coppice::nn::Pattern;
using coppice::nn::Prunable;
using coppice::nn::prunable_parameters;
using coppice::nn::prune;
using coppice::nn::prune_by_magnitude;
using coppice::nn::PruneOptions;
using coppice::nn::random_criterion;
using coppice::nn::Rate;
using coppice::nn::ReLU;
using coppice::nn::resnet;
using coppice::nn::resnet18;
using coppice::nn::resnet20;
using coppice::nn::resnet50;
using coppice::nn::resnet_config;
using coppice::nn::ResNetConfig;
using coppice::nn::Schedule;
using coppice::nn::Scope;
using coppice::nn::score_channels;
using coppice::nn::Scoring;
using coppice::nn::SelfAttention;
using coppice::nn::Sequential;
using coppice::nn::Sgd;
using coppice::nn::SgdOptions;
using coppice::nn::Shapes;
using coppice::nn::shapes_with;
using coppice::nn::snip_criterion;
using coppice::nn::Sparsity;
using coppice::nn::synflow_criterion;
using coppice::nn::taylor_criterion;
using coppice::nn::Threshold;
using coppice::nn::to_onnx;
using coppice::nn::trace_graph;
using coppice::nn::vit;
using coppice::nn::vit_b_16;
using coppice::nn::vit_b_32;
using coppice::nn::vit_l_16;
using coppice::nn::vit_mini_4;
using coppice::nn::vit_s_16;
using coppice::nn::vit_ti_16;
using coppice::nn::VitConfig;
using coppice::nn::with_channels;
using coppice::nn::with_torchvision_names;
}  // namespace public_names

#include "coppice/data.h"

namespace public_names {
using coppice::data::BadImage;
using coppice::data::Batch;
using coppice::data::Batching;
using coppice::data::CollatingLoader;
using coppice::data::Dataset;
using coppice::data::EpochPlan;
using coppice::data::Field;
using coppice::data::FilledRows;
using coppice::data::ImageShape;
using coppice::data::ImageSize;
using coppice::data::ImageSource;
using coppice::data::ImageSplits;
using coppice::data::Loader;
using coppice::data::LoaderOptions;
using coppice::data::OnBadSample;
using coppice::data::Sample;
using coppice::data::SkippedSample;
}  // namespace public_names

#include "coppice/dist.h"

namespace public_names {
using coppice::dist::all_reduce_hook;
using coppice::dist::bf16_compression_hook;
using coppice::dist::BufferSync;
using coppice::dist::CollectivesKind;
using coppice::dist::CommunicationHook;
using coppice::dist::convert_to_sync_batch_norm;
using coppice::dist::DataParallel;
using coppice::dist::DataParallelOptions;
using coppice::dist::exit_status_for;
using coppice::dist::FinishSum;
using coppice::dist::Fsdp;
using coppice::dist::FsdpOptions;
using coppice::dist::FullyShardedDataParallel;
using coppice::dist::JobTrace;
using coppice::dist::LaunchOptions;
using coppice::dist::LinkSpeed;
using coppice::dist::Membership;
using coppice::dist::Parallelism;
using coppice::dist::PeerError;
using coppice::dist::Postmortem;
using coppice::dist::ProcessGroup;
using coppice::dist::ProcessGroupOptions;
using coppice::dist::RankSummary;
using coppice::dist::save_whole;
using coppice::dist::ShardLoss;
using coppice::dist::supervise;
using coppice::dist::TraceSummary;
using coppice::dist::TransportKind;
using coppice::dist::WatchdogOptions;
using coppice::dist::whole_tensors;
using coppice::dist::Work;
using coppice::dist::WrapPolicy;
}  // namespace public_names

#include "coppice/app.h"

namespace public_names {
using coppice::build_model;
using coppice::CriterionFactory;
using coppice::Extensions;
using coppice::Metric;
using coppice::ModelFactory;
using coppice::run_app;
using coppice::StepOutput;
using coppice::Task;
}  // namespace public_names

#if defined(EIGEN_WORLD_VERSION) || defined(DNNL_VERSION_MAJOR) || defined(CUDART_VERSION) ||  \
    defined(MPI_VERSION) || defined(NLOHMANN_JSON_VERSION_MAJOR) || defined(TOML_LIB_MAJOR) || \
    defined(FMT_VERSION) || defined(CLI11_VERSION)
#error "A public header includes a vendor's."
#endif
