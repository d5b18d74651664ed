load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:internal"])

coppice_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "pickle.cc",
            "protobuf.cc",
            "sha256.cc",
            "text_file.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "pickle.h",
            "protobuf.h",
            "sha256.h",
            "text_file.h",
        ],
    ),
    linkopts = ["-pthread"],
    deps = ["//third_party:fmt"],
)

coppice_library(
    name = "text_file",
    srcs = ["text_file.cc"],
    hdrs = ["text_file.h"],
    deps = [":base"],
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

coppice_library(
    name = "protobuf",
    srcs = ["protobuf.cc"],
    hdrs = ["protobuf.h"],
    deps = ["//third_party:protobuf"],
)

coppice_library(
    name = "pickle",
    srcs = ["pickle.cc"],
    hdrs = ["pickle.h"],
    deps = [":base"],
)
