load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "options",
    srcs = [
        "flags.cc",
        "help.cc",
        "option_table.cc",
        "option_values.cc",
        "recipe.cc",
        "settings.cc",
        "text_file.cc",
        "text_file.h",
    ],
    hdrs = [
        "flags.h",
        "help.h",
        "option_table.h",
        "options.h",
        "recipe.h",
        "settings.h",
    ],
    copts = UNOPTIMIZED,
    deps = [
        "//base",
        "//base:split",
        "//third_party:toml",
    ],
)
