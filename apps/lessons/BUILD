load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_binary", "coppice_exercise", "coppice_library")

# The lesson on traces runs `coppice` itself.
PROGRAMS = [
    "ring",
    "naive",
    "buckets",
    "deadlock",
    "sharding",
    "teardown",
    "zero",
    "compression",
    "tensor",
    "pipeline",
]

coppice_library(
    name = "lesson",
    hdrs = [
        "job.h",
        "lesson.h",
        "stages.h",
    ] + glob(["solutions/*.h"]),
    deps = ["//:coppice"],
)

coppice_library(
    name = "graders",
    srcs = ["graders.cc"],
    hdrs = ["graders.h"],
    copts = UNOPTIMIZED,
    visibility = ["//tests:__subpackages__"],
    deps = [":lesson"],
)

[
    coppice_binary(
        name = lesson,
        srcs = [lesson + ".cc"],
        copts = UNOPTIMIZED,
        deps = [":lesson"],
    )
    for lesson in PROGRAMS
]

[
    coppice_exercise(
        name = lesson + "_test",
        srcs = ["exercises/%s.cc" % lesson],
        deps = [":graders"],
    )
    for lesson in PROGRAMS + ["trace"]
]

filegroup(
    name = "all_files",
    srcs = PROGRAMS + [lesson + ".cc" for lesson in PROGRAMS],
    visibility = ["//tests/apps:__pkg__"],
)
