#include "dist/group_sum.h"

namespace coppice::dist {

void GroupSum::sum(std::vector<int64_t>& values) {
  const Tensor tensor = Tensor::from(group_->runtime(), {std::ssize(values)}, values);
  group_->all_reduce(tensor);
  values = tensor.to_vector<int64_t>();
}

}  // namespace coppice::dist
