load("//tools:commit_header.bzl", "commit_header")
load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_binary", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_binary(
    name = "coppice",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [":app"],
)

# The same for //:archive. Unlike a RUNPATH, an RPATH also serves the libraries' own libraries, and
# comes before the host's LD_LIBRARY_PATH.
coppice_binary(
    name = "relocatable",
    srcs = ["main.cc"],
    linkopts = ["-Wl,--disable-new-dtags,-rpath,$$ORIGIN/../lib"],
    tags = ["manual"],
    deps = [":app"],
)

coppice_library(
    name = "app",
    srcs = ["app.cc"],
    hdrs = ["app.h"],
    deps = [
        ":version_text",
        "//apps/api",
        "//apps/commands",
        "//base",
    ],
)

# The one file that a new commit recompiles.
coppice_library(
    name = "version_text",
    srcs = [
        "commit.h",
        "version_text.cc",
    ],
    hdrs = ["version_text.h"],
    copts = UNOPTIMIZED,
    visibility = ["//visibility:private"],
    deps = [
        "//apps/api",
        "//apps/train",
        "//dist/transport",
        "//tensor/cpu",
    ],
)

commit_header(
    name = "commit",
    out = "commit.h",
    visibility = ["//visibility:private"],
)
