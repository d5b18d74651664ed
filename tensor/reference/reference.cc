#include "tensor/reference/reference.h"

#include "tensor/backend/host_device.h"
#include "tensor/reference/families.h"

namespace coppice {

Backend reference_backend() {
  return Backend(
      {reference::make_elementwise(), reference::make_reduction(), reference::make_indexing(),
       reference::make_matmul(), reference::make_convolution(), reference::make_normalization(),
       reference::make_layer_norm(), reference::make_pooling(), reference::make_optimizer()});
}

DeviceFactory reference_device() {
  return [](const Ledger& ledger) {
    return make_host_device(ledger, "reference", [](StreamRole) { return reference_backend(); });
  };
}

}  // namespace coppice
