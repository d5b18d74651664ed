#include "apps/lessons/graders.h"
#include "apps/lessons/solutions/compression.h"
#include "apps/lessons/solutions/pipeline.h"
#include "apps/lessons/solutions/tensor.h"
#include "apps/lessons/solutions/zero.h"
#include "tests/gpu/gpu_ranks.h"

namespace coppice::lesson {
namespace {

TEST(GpuCourse, TheSolutionsMatchOneProcess) {
  test::run_on_gpus(3, [](Group& group) {
    EXPECT_NO_THROW(check_zero(group, zero_step));
    EXPECT_NO_THROW(check_compression(group, power_step));
    EXPECT_NO_THROW(check_tensor(group, split_mlp));
    EXPECT_NO_THROW(check_pipeline(group, schedule));
  });
}

}  // namespace
}  // namespace coppice::lesson
