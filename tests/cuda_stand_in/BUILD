load("//tools:defs.bzl", "coppice_library")
load(":defs.bzl", "FIBER_COPTS")

package(
    default_testonly = True,
    default_visibility = ["//visibility:private"],
)

# Link this in place of //third_party:cuda_libraries.
coppice_library(
    name = "cuda_stand_in",
    hdrs = ["control.h"],
    visibility = ["//:internal"],
    deps = [
        ":cublas",
        ":cudnn",
        ":nccl",
        ":runtime",
    ],
)

# For stand_in_kernels() in defs.bzl.
coppice_library(
    name = "kernel_shim",
    hdrs = ["kernel_shim.h"],
    visibility = ["//:internal"],
    deps = [":runtime"],
)

coppice_library(
    name = "grid",
    srcs = [
        "fiber.cc",
        "grid.cc",
    ],
    hdrs = [
        "fiber.h",
        "grid.h",
        "kernel.h",
    ],
    # A shadow stack would not follow the fibers.
    copts = FIBER_COPTS + ["-fcf-protection=none"],
    linkstatic = True,
    deps = ["//third_party:cuda_headers"],
)

# The entry points are always linked, because code that calls them does not depend on them.
coppice_library(
    name = "runtime",
    srcs = [
        "control.cc",
        "device.cc",
        "fault_handler.cc",
        "fault_handler.h",
        "graph.cc",
        "kernel.cc",
        "memory.cc",
        "memory_calls.cc",
        "process.cc",
        "scheduler.cc",
        "stream.cc",
    ],
    hdrs = [
        "control.h",
        "memory.h",
        "process.h",
        "refusal.h",
        "scheduler.h",
        "stream.h",
    ],
    linkopts = ["-pthread"],
    linkstatic = True,
    deps = [":grid"],
    alwayslink = True,
)

coppice_library(
    name = "numerics",
    srcs = ["numerics.cc"],
    hdrs = ["numerics.h"],
    copts = ["-O3"],
    linkstatic = True,
    deps = [":runtime"],
)

coppice_library(
    name = "cublas",
    srcs = ["cublas.cc"],
    linkstatic = True,
    deps = [":numerics"],
    alwayslink = True,
)

coppice_library(
    name = "cudnn",
    srcs = [
        "convolution.cc",
        "convolution.h",
        "cudnn_convolution.cc",
        "cudnn_descriptors.cc",
        "cudnn_descriptors.h",
    ],
    linkstatic = True,
    deps = [":numerics"],
    alwayslink = True,
)

coppice_library(
    name = "nccl",
    srcs = [
        "communicator.cc",
        "communicator.h",
        "exchange.cc",
        "exchange.h",
        "mesh.cc",
        "mesh.h",
        "nccl_operations.cc",
    ],
    linkstatic = True,
    deps = [":numerics"],
    alwayslink = True,
)
