# shellcheck shell=bash
# The files of a checkout that a release is built from.

source_files() (
    cd "$1" || exit
    for each in */__init__.py; do
        [[ $each == tests/* || $each == benchmarks/* ]] || folders+=("${each%/*}")
    done
    find pyproject.toml constraints.txt README.md LICENSE installers "${folders[@]}" \
        -name __pycache__ -prune -o -type f -print0 | LC_ALL=C sort -z
)

source_hashes() {
    source_files "$1" | (cd "$1" && xargs -0 sha256sum)
}

# pip writes into the folder that it builds from, so it gets a copy.
copy_source() {
    mkdir -p "$2"
    source_files "$1" | tar -c -C "$1" --null -T - |
        tar -x -C "$2" --no-same-owner --no-same-permissions
}
