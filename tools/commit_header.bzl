"""A header with the commit that tools/workspace-status reported."""

_SCRIPT = r"""
commit=$(sed -n 's/^STABLE_COPPICE_COMMIT //p' "$1")
echo "namespace coppice { inline constexpr const char* kCommit = \"${commit:-not recorded}\"; }" >"$2"
"""

def _commit_header(ctx):
    ctx.actions.run_shell(
        inputs = [ctx.info_file],
        outputs = [ctx.outputs.out],
        arguments = [ctx.info_file.path, ctx.outputs.out.path],
        command = _SCRIPT,
        mnemonic = "CommitHeader",
    )

commit_header = rule(implementation = _commit_header, attrs = {"out": attr.output(mandatory = True)})
