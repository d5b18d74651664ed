#include "dist/parallelism/mask_digest.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/text.h"

namespace coppice::dist {
namespace {

std::string line_about(const nn::Parameter& parameter) {
  const Tensor& mask = parameter.mask();
  if (!mask.is_defined()) return "";
  mask.runtime().forbid_in_capture("is the first since a mask changed, and so reads the masks");
  std::string keeps(mask.count(), 0);
  mask.flat().read_bytes(keeps.data(), mask.count());
  const int64_t live = std::ranges::count(keeps, 1);
  if (live == mask.count()) return "";
  return fmt::format("{} keeps {} weights, digest {}{}", parameter.name(), live,
                     std::hash<std::string>()(keeps),
                     parameter.wants_dense_grad() ? ", with dense gradients\n" : "\n");
}

}  // namespace

const std::string& MaskDigest::text() {
  std::vector<int64_t> stamps;
  for (const nn::Parameter& parameter : parameters_) {
    stamps.push_back(parameter.mask().is_defined() ? parameter.mask().version() : -1);
    stamps.push_back(parameter.wants_dense_grad() ? 1 : 0);
  }
  if (stamps == stamps_) return text_;
  std::string text;
  for (const nn::Parameter& parameter : parameters_) text += line_about(parameter);
  stamps_ = std::move(stamps);
  return text_ = std::move(text);
}

}  // namespace coppice::dist
