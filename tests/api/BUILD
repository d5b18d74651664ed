load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library", "coppice_test")

# Compiled as an app is, with no internal header in reach.
coppice_library(
    name = "public_names",
    testonly = True,
    srcs = ["public_names.cc"],
    copts = UNOPTIMIZED,
    linkstatic = True,
    deps = ["//:coppice"],
)

coppice_test(
    name = "api_test",
    data = [
        "public_names.cc",
        "//:manual",
        "//:public_headers",
    ],
    deps = [
        ":public_names",
        "//base",
    ],
)
