load("//tools:defs.bzl", "coppice_library", "coppice_test")

coppice_library(
    name = "lazy_device",
    testonly = True,
    srcs = ["lazy_device.cc"],
    hdrs = ["lazy_device.h"],
    deps = ["//tensor/reference"],
)

coppice_test(
    name = "loader_test",
    deps = [
        ":lazy_device",
        "//data:loader",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "images_test",
    data = ["//data:sample_files"],
    deps = [
        "//data",
        "//tensor/reference",
        "//third_party:zlib",
    ],
)
