load("//tools:defs.bzl", "coppice_library")
load("//tools:public_library.bzl", "public_library")

VERSION = "0.1.0"

exports_files(["LICENSE"])

# The public API, and the one library that other workspaces may use: see docs/library.md.
public_library(
    name = "coppice",
    hdrs = [":public_headers"],
    library = ":with_internals",
    visibility = ["//visibility:public"],
)

# The same, for tests that include internal headers beside the public ones.
coppice_library(
    name = "with_internals",
    hdrs = [":public_headers"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//apps:app",
        "//autograd",
        "//data",
        "//dist/collectives",
        "//dist/ddp",
        "//dist/diagnostics",
        "//dist/fsdp",
        "//dist/launch",
        "//dist/methods",
        "//nn",
        "//nn/io",
        "//nn/prune",
        "//tensor",
        "//tensor/cpu",
        "//tensor/cuda",
    ],
)

filegroup(
    name = "public_headers",
    srcs = glob(["coppice/*.h"]),
    visibility = ["//tests/api:__pkg__"],
)

# Runs wherever it is unpacked. It reads the installed libraries and their licences, which Bazel does
# not track, so it is neither sandboxed nor shared through a cache.
genrule(
    name = "archive",
    srcs = [
        "LICENSE",
        ":manual",
        "//apps:relocatable",
        "//apps/recipes:files",
        "//data:sample_files",
        "//data:sample_notes",
        "//third_party:compiled_in",
        "//tools/archive:licences.sh",
        "//tools/archive:pack.sh",
    ],
    outs = ["coppice-%s-linux-x86_64.tar.gz" % VERSION],
    cmd = "bash $(location //tools/archive:pack.sh) $@ $(location //apps:relocatable) " +
          "$(location LICENSE) $(locations :manual) $(locations //apps/recipes:files) " +
          "$(locations //data:sample_files) $(locations //data:sample_notes) " +
          "$(locations //third_party:compiled_in)",
    tags = [
        "local",
        "manual",
        "no-cache",
    ],
)

filegroup(
    name = "manual",
    srcs = [
        "CHANGELOG.md",
        "README.md",
    ] + glob(["docs/**"]),
    visibility = ["//tests:__subpackages__"],
)

# Targets that Coppice's own packages share, and that other workspaces may not use.
package_group(
    name = "internal",
    packages = ["//..."],
)

# Dependencies point one way: apps -> dist -> nn -> autograd -> tensor -> base, and
# apps -> data -> tensor. Each group is a layer together with everything above it.
package_group(
    name = "apps_and_above",
    packages = [
        "//",
        "//apps/...",
        "//benchmarks/...",
        "//tests/...",
    ],
)

package_group(
    name = "data_and_above",
    includes = [":apps_and_above"],
    packages = ["//data/..."],
)

package_group(
    name = "dist_and_above",
    includes = [":apps_and_above"],
    packages = ["//dist/..."],
)

package_group(
    name = "nn_and_above",
    includes = [":dist_and_above"],
    packages = ["//nn/..."],
)

package_group(
    name = "autograd_and_above",
    includes = [":nn_and_above"],
    packages = ["//autograd/..."],
)

package_group(
    name = "tensor_and_above",
    includes = [
        ":autograd_and_above",
        ":data_and_above",
    ],
    packages = ["//tensor/..."],
)
