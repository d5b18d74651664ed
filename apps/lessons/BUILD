load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_binary", "coppice_library")

LESSONS = [
    "ring",
    "naive",
    "buckets",
    "deadlock",
    "sharding",
    "teardown",
]

coppice_library(
    name = "lesson",
    hdrs = ["lesson.h"],
    deps = ["//:coppice"],
)

[
    coppice_binary(
        name = lesson,
        srcs = [lesson + ".cc"],
        copts = UNOPTIMIZED,
        deps = [":lesson"],
    )
    for lesson in LESSONS
]

filegroup(
    name = "all_files",
    srcs = LESSONS + [lesson + ".cc" for lesson in LESSONS],
    visibility = ["//tests/apps:__pkg__"],
)
