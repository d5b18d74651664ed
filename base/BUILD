load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:internal"])

coppice_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = ["sha256.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["sha256.h"],
    ),
    linkopts = ["-pthread"],
    deps = ["//third_party:fmt"],
)

# Apart, so that only its users link OpenSSL.
coppice_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = ["sha256.h"],
    deps = [
        ":base",
        "//third_party:crypto",
    ],
)
