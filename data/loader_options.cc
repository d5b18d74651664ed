#include "data/loader_options.h"

#include "base/error.h"

namespace coppice::data {

void check_loader_options(const LoaderOptions& options) {
  constexpr int kMaxWorkers = 1024;
  constexpr int kMaxPrefetch = 1024;
  if (options.workers < 0 || options.workers > kMaxWorkers) {
    fail("Loader: workers must be from 0 to ", kMaxWorkers, ", not ", options.workers);
  }
  if (options.prefetch < 1 || options.prefetch > kMaxPrefetch) {
    fail("Loader: prefetch must be from 1 to ", kMaxPrefetch, ", not ", options.prefetch);
  }
}

}  // namespace coppice::data
