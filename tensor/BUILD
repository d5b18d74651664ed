load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:tensor_and_above"])

coppice_library(
    name = "types",
    srcs = [
        "random.cc",
        "shape.cc",
    ],
    hdrs = [
        "bfloat16.h",
        "dtype.h",
        "philox.h",
        "random.h",
        "scalar_function.h",
        "shape.h",
    ],
    deps = ["//base"],
)

coppice_library(
    name = "tensor",
    srcs = [
        "allocator.cc",
        "captured_step.cc",
        "runtime.cc",
        "staging_buffer.cc",
        "storage.cc",
        "storage.h",
        "tensor.cc",
        "tensor_views.cc",
    ],
    hdrs = [
        "allocator.h",
        "captured_step.h",
        "lazy_tensors.h",
        "named_tensors.h",
        "runtime.h",
        "staging_buffer.h",
        "tensor.h",
    ],
    deps = [
        ":types",
        "//tensor/backend",
    ],
)

coppice_library(
    name = "safetensors",
    srcs = [
        "safetensors.cc",
        "safetensors_header.cc",
    ],
    hdrs = [
        "lazy_safetensors.h",
        "safetensors.h",
        "safetensors_header.h",
    ],
    deps = [
        ":tensor",
        "//base:shell_quoted",
        "//third_party:json",
    ],
)

coppice_library(
    name = "trace",
    srcs = ["trace.cc"],
    hdrs = ["trace.h"],
    deps = [":tensor"],
)
