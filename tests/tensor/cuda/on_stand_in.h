#pragma once

#include "tensor/cuda/cuda_device.h"
#include "tests/cuda_stand_in/control.h"
#include "tests/support/support.h"

namespace coppice::test {

// A test of the CUDA back end, which must break no rule of CUDA's and leave nothing alive.
class OnStandIn : public ::testing::Test {
 protected:
  void TearDown() override {
    EXPECT_THAT(stand_in::TakeViolations(), ::testing::IsEmpty());
    EXPECT_THAT(stand_in::LiveObjects(), ::testing::IsEmpty());
  }
};

}  // namespace coppice::test
