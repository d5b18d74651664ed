exports_files([
    "LICENSE",
    "README.md",
])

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
