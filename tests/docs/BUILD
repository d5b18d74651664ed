load("//tools:defs.bzl", "UNOPTIMIZED", "coppice_library", "coppice_test")

coppice_library(
    name = "page_commands",
    testonly = True,
    srcs = ["page_commands.cc"],
    hdrs = ["page_commands.h"],
    copts = UNOPTIMIZED,
    deps = [
        "//base",
    ],
)

coppice_test(
    name = "docs_test",
    srcs = [
        "commands_parse_test.cc",
        "commands_run_test.cc",
        "own_loop_test.cc",
    ],
    data = [
        "//:manual",
        "//apps:coppice",
    ],
    deps = [
        ":page_commands",
        ":snippet_files",
        "//:with_internals",
        "//apps/cli",
        "//apps/job",
        "//tests/data/formats:samples",
        "//tests/support:program",
    ],
)

# The manual's C++ blocks, by page and place. The README's is apps/examples/own_model.cc.
SNIPPETS = [
    "augmentation_1.inc",
    "collectives_1.inc",
    "collectives_2.inc",
    "collectives_3.inc",
    "collectives_4.inc",
    "collectives_5.inc",
    "compression_1.inc",
    "fsdp_1.inc",
    "library_1.inc",
    "library_2.inc",
    "library_3.inc",
    "library_4.inc",
    "library_5.inc",
    "library_6.inc",
    "parallel_1.inc",
    "parallel_2.inc",
    "parallel_3.inc",
    "pruning_1.inc",
    "regrowth_1.inc",
]

genrule(
    name = "extract_snippets",
    srcs = ["//:manual"],
    outs = SNIPPETS,
    cmd = "bash $(location extract_snippets.sh) $(RULEDIR) '%s' $(SRCS)" % " ".join(SNIPPETS),
    tools = ["extract_snippets.sh"],
)

coppice_library(
    name = "snippet_files",
    textual_hdrs = SNIPPETS,
)

coppice_library(
    name = "snippets",
    srcs = ["snippets.cc"],
    copts = UNOPTIMIZED + ["-Wno-unused-parameter"],
    linkstatic = True,
    deps = [
        ":snippet_files",
        "//:coppice",
    ],
)
