load("//tools:defs.bzl", "coppice_test")

coppice_test(
    name = "base_test",
    deps = [
        "//base",
        "//base:sha256",
    ],
)
