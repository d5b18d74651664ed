load("//tools:defs.bzl", "coppice_binary", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_binary(
    name = "coppice",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [":app"],
)

# All that a training app needs: run_app(), and the layers and ops to write a model with.
coppice_library(
    name = "app",
    srcs = ["app.cc"],
    hdrs = ["app.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":extensions",
        ":version",
        "//apps/commands",
        "//autograd/ops",
        "//base:split",
        "//nn/layers",
    ],
)

coppice_library(
    name = "extensions",
    hdrs = ["extensions.h"],
    deps = [
        "//data",
        "//nn/models",
        "//nn/prune",
    ],
)

coppice_library(
    name = "version",
    hdrs = ["version.h"],
)
