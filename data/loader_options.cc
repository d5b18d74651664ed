#include "data/loader_options.h"

#include "base/text.h"

namespace coppice::data {

void check_loader_options(const LoaderOptions& options) {
  constexpr int kMaxWorkers = 1024;
  constexpr int kMaxPrefetch = 1024;
  if (options.workers < 0 || options.workers > kMaxWorkers) {
    fail_fmt("Loader: workers must be from 0 to {}, not {}", kMaxWorkers, options.workers);
  }
  if (options.prefetch < 1 || options.prefetch > kMaxPrefetch) {
    fail_fmt("Loader: prefetch must be from 1 to {}, not {}", kMaxPrefetch, options.prefetch);
  }
}

}  // namespace coppice::data
