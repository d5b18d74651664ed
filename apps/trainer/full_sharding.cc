#include "apps/trainer/full_sharding.h"

#include "apps/trainer/weights.h"
#include "base/error.h"

namespace coppice::app {
namespace {

DType precision_named(const std::string& name) {
  return name == "bf16" ? DType::kBFloat16 : DType::kFloat32;
}

}  // namespace

void check_full_sharding(const Options& options) {
  if (options.command == Command::kEval) return;  // Its recipe may be that of either kind of run.
  const auto refuse_if = [&](bool is_given, const char* flag, const char* remedy) {
    if (!is_given) return;
    refuse_input(flag, ": does not apply to --parallel ", options.parallel, ". ", remedy, '.');
  };
  if (!options.uses_fsdp()) {
    constexpr const char* kRemedy = "Give --parallel fsdp, or leave it out";
    refuse_if(options.fsdp_unit_size.has_value(), "--fsdp-unit-size", kRemedy);
    refuse_if(options.fsdp_parameters != "auto", "--fsdp-parameters", kRemedy);
    refuse_if(options.fsdp_reduction != "fp32", "--fsdp-reduction", kRemedy);
    return;
  }
  refuse_if(options.shards.has_value(), "--shards",
            "Leave it out: FSDP resumes on any number of ranks, though not with the same bits");
  refuse_if(options.compress != "none", "--compress", "Give --fsdp-reduction bf16 instead");
  refuse_if(options.bucket_mb.has_value(), "--bucket-mb", "Give --fsdp-unit-size instead");
  refuse_if(options.buffers != "mean", "--buffers", "Leave it out: FSDP takes their mean");
}

std::unique_ptr<dist::Fsdp> shard_model(const Rank& rank, nn::Module& model, int64_t classes) {
  const Options& options = rank.options;
  if (!options.uses_fsdp()) return nullptr;
  dist::FsdpOptions settings{.seed = static_cast<uint64_t>(options.seed),
                             .parameter_precision = options.fsdp_parameters == "auto"
                                                        ? rank.precision()
                                                        : precision_named(options.fsdp_parameters),
                             .reduction_precision = precision_named(options.fsdp_reduction),
                             .accumulate = options.accumulate};
  if (options.fsdp_unit_size) {
    settings.units = [size = *options.fsdp_unit_size](const nn::Module& whole) {
      return nn::modules_of_size(whole, size);
    };
  }
  auto fsdp = std::make_unique<dist::Fsdp>(model, rank.group, settings);
  load_starting_point(model, options, classes);
  return fsdp;
}

}  // namespace coppice::app
