load("//tests/cuda_stand_in:defs.bzl", "stand_in_kernels")
load("//tools:cuda.bzl", "only_with_cuda")
load("//tools:defs.bzl", "coppice_library", "coppice_test")

coppice_test(
    name = "without_cuda_test",
    deps = ["//tensor/cuda:without_cuda"],
)

coppice_test(
    name = "real_libraries_test",
    target_compatible_with = only_with_cuda(),
    deps = [
        "//tensor/conformance",
        "//tensor/cuda",
    ],
)

stand_in_kernels(
    name = "kernels",
    srcs = ["//tensor/cuda:kernel_sources"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tensor/backend",
        "//tensor/cuda:context",
    ],
    alwayslink = True,
)

# The real back end, on the stand-in. Link it in place of //tensor/cuda.
coppice_library(
    name = "on_stand_in",
    testonly = True,
    hdrs = ["on_stand_in.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":kernels",
        "//tensor/cuda:api",
        "//tensor/cuda:device",
        "//tensor/cuda:interop",
        "//tests/cuda_stand_in",
        "//tests/support",
    ],
)

coppice_test(
    name = "kernels_test",
    deps = [
        ":on_stand_in",
        "//tensor/conformance",
    ],
)

coppice_test(
    name = "device_test",
    srcs = [
        "device_test.cc",
        "own_loop_test.cc",
        "streams_test.cc",
        "training_test.cc",
    ],
    deps = [
        ":on_stand_in",
        "//nn",
        "//tensor/reference",
        "//tests/autograd:exact_numbers",
    ],
)
