# Prints the file `header`, under the folder `root`, with each #include "..." replaced by its text.
# Every piece has an include guard, because two public headers may both hold it, and #line marks,
# so that errors and crash reports name the original file.

function paste(path,    file, guard, line, number, parts, status) {
  if (path in pasted) return
  pasted[path] = 1
  file = root path
  guard = "COPPICE_INCLUDED_" path
  gsub(/[^A-Za-z0-9]/, "_", guard)
  printf "#ifndef %s\n#define %s\n#line 1 \"%s\"\n", guard, guard, file
  while ((status = (getline line < file)) > 0) {
    ++number
    if (line ~ /^#include "/) {
      split(line, parts, "\"")
      paste(parts[2])
      printf "#line %d \"%s\"\n", number + 1, file
    } else {
      print (line == "#pragma once" ? "" : line)
    }
  }
  if (status < 0) {
    print header " reaches " path ", which none of the library's deps has" > "/dev/stderr"
    exit 1
  }
  close(file)
  print "#endif"
}

BEGIN { paste(header) }
