#!/usr/bin/env bash
# embed_files.sh FILE...: prints assembly that links the files into a binary. For a-b.gz it defines
#
#   extern "C" const struct { const char* bytes; uint64_t size; } coppice_a_b_gz;
#
# The bytes are spelled out because Bazel cannot see what an .incbin reads, and would miss a change.
set -euo pipefail

for file in "$@"; do
  name=$(basename "$file")
  symbol=coppice_${name//[^a-zA-Z0-9]/_}
  printf '.section .rodata\n.balign 8\n.L%s:\n' "$symbol"
  od -An -v -tx8 "$file" | sed 's/ /,0x/g; s/^,/.quad /'
  printf '.section .data.rel.ro,"aw"\n.balign 8\n.globl %s\n.hidden %s\n' "$symbol" "$symbol"
  printf '%s: .quad .L%s, %d\n' "$symbol" "$symbol" "$(wc -c <"$file")"
done
# Without this note, the linker would make the stack executable.
echo '.section .note.GNU-stack,"",%progbits'
