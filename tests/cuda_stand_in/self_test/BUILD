load("@coppice_cuda//:toolkit.bzl", "NVCC")
load("//tests/cuda_stand_in:defs.bzl", "stand_in_kernels")
load("//tools:cuda.bzl", "HAS_CUDA_TOOLKIT")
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
    srcs = [
        "capture_test.cc",
        "kernel_test.cc",
        "runtime_test.cc",
    ],
    deps = [":fixture"],
)

coppice_test(
    name = "nccl_test",
    deps = [":fixture"],
)

coppice_test(
    name = "libraries_test",
    srcs = [
        "cublas_test.cc",
        "cudnn_test.cc",
        "real_cudnn_test.cc",
    ],
    linkopts = ["-ldl"],
    local_defines = ["COPPICE_TOOLKIT='\"%s\"'" % (NVCC or "").rpartition("/bin/")[0]],
    deps = [":fixture"],
)

# Its name is the notice: Bazel prints it among the results.
[
    coppice_test(
        name = "all_cuda_tests_skipped_for_lack_of_a_toolkit",
        srcs = ["no_toolkit_test.cc"],
    )
    for _ in ([] if HAS_CUDA_TOOLKIT else ["once"])
]
