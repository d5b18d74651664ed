load("//tools:defs.bzl", "coppice_library")

package(default_visibility = ["//:apps_and_above"])

coppice_library(
    name = "recipes",
    srcs = ["recipes.s"],
)

filegroup(
    name = "files",
    srcs = glob(["*.toml"]),
)

genrule(
    name = "embed",
    srcs = [":files"],
    outs = ["recipes.s"],
    cmd = "bash $(location //tools:embed_files.sh) $(SRCS) > $@",
    tools = ["//tools:embed_files.sh"],
    visibility = ["//visibility:private"],
)
