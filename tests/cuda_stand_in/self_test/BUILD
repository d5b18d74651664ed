load("//tests/cuda_stand_in:defs.bzl", "stand_in_kernels")
load("//tools:defs.bzl", "coppice_library", "coppice_test")

package(default_testonly = True)

stand_in_kernels(
    name = "kernels",
    srcs = ["kernels.cu"],
    hdrs = ["kernels.h"],
)

coppice_library(
    name = "fixture",
    hdrs = ["fixture.h"],
    deps = [
        ":kernels",
        "//tests/cuda_stand_in",
        "//third_party:cuda_headers",
        "//third_party:gtest",
    ],
)

coppice_test(
    name = "runtime_test",
    srcs = ["kernel_test.cc"],
    deps = [":fixture"],
)
