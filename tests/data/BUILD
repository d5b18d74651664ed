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
        "//data",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "images_test",
    data = ["//data:sample_files"],
    deps = [
        "//data/formats",
        "//tests/data/formats:samples",
    ],
)

coppice_library(
    name = "copies",
    testonly = True,
    hdrs = ["copies.h"],
    deps = ["//data"],
)

coppice_test(
    name = "collating_loader_test",
    deps = [
        "//data",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "image_dataset_test",
    deps = [
        ":copies",
        ":lazy_device",
        "//data",
        "//data/formats",
        "//tensor/reference",
    ],
)

coppice_test(
    name = "transforms_test",
    deps = [
        ":copies",
        "//base",
        "//data",
        "//tensor/reference",
        "//tests/fixtures",
    ],
)
