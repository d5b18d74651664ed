load("//tools:defs.bzl", "coppice_test")

coppice_test(
    name = "base_test",
    deps = [
        "//base",
        "//base:sha256",
    ],
)

coppice_test(
    name = "pickle_test",
    deps = ["//base:pickle"],
)
