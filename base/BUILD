load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:internal"])

coppice_library(
    name = "base",
    srcs = [
        "descriptor.cc",
        "error.cc",
        "file.cc",
        "ledger.cc",
        "text.cc",
    ],
    hdrs = [
        "byte_stream.h",
        "descriptor.h",
        "error.h",
        "file.h",
        "ledger.h",
        "text.h",
        "thread.h",
    ],
    linkopts = ["-pthread"],
    deps = ["//third_party:fmt"],
)

coppice_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = [
        "sha256.h",
        "sha256_stream.h",
    ],
    deps = [
        ":base",
        "//third_party:crypto",
    ],
)

coppice_library(
    name = "split",
    hdrs = ["split.h"],
)

coppice_library(
    name = "range",
    hdrs = ["range.h"],
)

coppice_library(
    name = "shell_quoted",
    hdrs = ["shell_quoted.h"],
)

coppice_library(
    name = "open_folder",
    hdrs = ["open_folder.h"],
    deps = [":base"],
)
