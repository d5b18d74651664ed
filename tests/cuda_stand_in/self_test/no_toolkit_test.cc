#include <gtest/gtest.h>

namespace {

// Built only where no toolkit was found.
TEST(CudaToolkit, IsMissing) {
  GTEST_SKIP() << "The CUDA stand-in, and every test of the CUDA back end and of NCCL, need the "
                  "toolkit's headers. Pass --repo_env=COPPICE_CUDA=FOLDER to run them.";
}

}  // namespace
