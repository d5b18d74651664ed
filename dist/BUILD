# The layers of dist/, which depend one way:
#
#   system <- rendezvous <- transport <- collectives <- parallelism <- ddp, fsdp
#                                                                      ddp <- methods
#                                        collectives <- diagnostics <- launch
#
# Each group is who may use a layer. Only apps and tests may use methods, fsdp and launch.

package_group(
    name = "above_diagnostics",
    includes = ["//:apps_and_above"],
    packages = ["//dist/launch"],
)

package_group(
    name = "above_ddp",
    includes = ["//:apps_and_above"],
    packages = ["//dist/methods"],
)

package_group(
    name = "above_parallelism",
    includes = [":above_ddp"],
    packages = [
        "//dist/ddp",
        "//dist/fsdp",
    ],
)

package_group(
    name = "above_collectives",
    includes = [
        ":above_diagnostics",
        ":above_parallelism",
    ],
    packages = [
        "//dist/diagnostics",
        "//dist/parallelism",
    ],
)

package_group(
    name = "above_transport",
    includes = [":above_collectives"],
    packages = ["//dist/collectives"],
)

package_group(
    name = "above_rendezvous",
    includes = [":above_transport"],
    packages = ["//dist/transport"],
)

package_group(
    name = "above_system",
    includes = [":above_rendezvous"],
    packages = ["//dist/rendezvous"],
)
