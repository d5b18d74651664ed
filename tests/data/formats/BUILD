load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library", "coppice_test")

coppice_library(
    name = "samples",
    testonly = True,
    srcs = ["samples.cc"],
    hdrs = ["samples.h"],
    copts = UNOPTIMIZED,
    data = glob(
        ["fixtures/*"],
        exclude = ["fixtures/*.py"],
    ),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//data/formats",
        "//third_party:zlib",
    ],
)

coppice_test(
    name = "decoders_test",
    deps = [
        ":samples",
        "//data/formats",
    ],
)

coppice_test(
    name = "folders_test",
    deps = [
        ":samples",
        "//base",
        "//data/formats",
    ],
)

coppice_test(
    name = "tables_test",
    deps = [
        ":samples",
        "//data/formats",
    ],
)

coppice_test(
    name = "downloads_test",
    deps = [
        ":samples",
        "//data/formats",
    ],
)

coppice_test(
    name = "pack_test",
    deps = [
        ":samples",
        "//data/formats",
    ],
)

coppice_test(
    name = "contents_test",
    deps = [
        ":samples",
        "//data/formats",
    ],
)
