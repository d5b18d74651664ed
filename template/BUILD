load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "app",
    srcs = [
        "main.cc",
        "shape_images.h",
        "shape_net.h",
        "share_of_row.h",
    ],
    copts = ["-std=c++20"],
    deps = ["@coppice"],
)
