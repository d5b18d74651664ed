# shellcheck shell=bash
# Finds the licence of an installed file, through the package that it came from. Sourced by pack.sh.

# conda_field RECORD KEY
conda_field() { sed -n "s/^ \{2,4\}\"$2\": \"\(.*\)\",\?$/\1/p" "$1" | sed -n 1p; }

# conda_licence PREFIX FILE FOLDER
conda_licence() {
  local record name texts
  record=$(grep -lF "\"${2#"$1/"}\"" "$1"/conda-meta/*.json | sed -n 1p) || return 1
  name=$(conda_field "$record" name)
  mkdir -p "$3/$name"
  texts=$(conda_field "$record" extracted_package_dir)/info/licenses
  if [[ -d $texts ]]; then cp -RL "$texts/." "$3/$name"; fi
  # GCC's libraries install theirs.
  grep -o '"share/licenses/[^"]*"' "$record" | tr -d '"' | sort -u | while read -r text; do
    cp "$1/$text" "$3/$name"
  done || true
  [[ $(ls -A "$3/$name") ]] || return 1
  echo "$name $(conda_field "$record" version), from conda-forge: $(conda_field "$record" license)"
}

# debian_licence FILE FOLDER
debian_licence() {
  local owner
  # dpkg knows some files only by their path before /lib became a link.
  owner=$(dpkg-query -S "$1" 2>/dev/null || dpkg-query -S "${1#/usr}" 2>/dev/null) || return 1
  owner=${owner%%: *}
  install -D -m 644 "/usr/share/doc/${owner%:*}/copyright" "$2/${owner%:*}/copyright" || return 1
  dpkg-query -W -f '${Package} ${Version}, from Debian\n' "$owner"
}

# copy_licence FILE FOLDER: copies the texts to FOLDER/PACKAGE, and prints a line on the package.
copy_licence() {
  local file prefix
  file=$(realpath "$1")
  prefix=$(dirname "$file")
  until [[ -d $prefix/conda-meta || $prefix == / ]]; do prefix=$(dirname "$prefix"); done
  if [[ $prefix != / ]]; then
    conda_licence "$prefix" "$file" "$2" && return
    echo "$file: its licence has gone from conda's package cache. Delete $prefix, so that" \
      "./bazelw installs it again." >&2
  else
    debian_licence "$file" "$2" && return
    echo "$file: no package of Debian or conda-forge gives its licence. Build the archive with" \
      "./bazelw." >&2
  fi
  return 1
}
