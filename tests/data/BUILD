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
        "//data:images",
        "//tests/data/formats:samples",
    ],
)

coppice_library(
    name = "copies",
    testonly = True,
    hdrs = ["copies.h"],
    deps = ["//data:image_source"],
)

coppice_test(
    name = "collating_loader_test",
    deps = [
        "//data:collating_loader",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "image_dataset_test",
    deps = [
        ":copies",
        ":lazy_device",
        "//data:image_dataset",
        "//data:loader",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "transforms_test",
    deps = [
        ":copies",
        "//base:split",
        "//data:image_dataset",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)
