#!/usr/bin/env bash
# extract_snippets.sh FOLDER "NAME..." PAGE...: writes the Nth C++ block of docs/PAGE.md to
# FOLDER/PAGE_N.inc, and fails if that is not among the names.
set -euo pipefail

folder=$1 names=$2
shift 2
for page in "$@"; do
  [[ $page == docs/*.md ]] || continue
  awk -v folder="$folder" -v names=" $names " -v stem="$(basename "$page" .md)" '
    /^```/ { name = "" }
    name { print > (folder "/" name) }
    /^```(cpp|c\+\+)$/ {
      name = stem "_" ++count ".inc"
      if (!index(names, " " name " ")) {
        print FILENAME ": no test compiles " name ". Add it to tests/docs/BUILD and snippets.cc."
        exit 1
      }
      printf "#line %d \"%s\"\n", FNR + 1, FILENAME > (folder "/" name)
    }' "$page"
done
