load("//tools:defs.bzl", "coppice_test")

coppice_test(
    name = "api_test",
    srcs = [
        "api_test.cc",
        "public_names.cc",
    ],
    data = [
        "public_names.cc",
        "//:manual",
        "//:public_headers",
    ],
    deps = [
        "//:coppice",
        "//base",
    ],
)
