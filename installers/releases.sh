# shellcheck shell=bash
# The environments in /opt/densa. Each keeps the installers that it came with.

readonly ROOT=/opt/densa
readonly CURRENT=$ROOT/current PREVIOUS=$ROOT/previous

# Prints the release that a link names, or nothing.
release_at() {
    [[ ! -d $1 ]] || readlink "$1"
}

point() {
    ln -sfn "$2" "$1.new"
    mv -T "$1.new" "$1"
}

# Prints a choice that the current release was built with.
remembered() {
    cat "$CURRENT/choices/$1" 2>/dev/null || true
}

# The same source and choices give the same folder, which is why a second run builds nothing.
release_for() {
    local checkout=$1 hash
    shift
    hash=$({ source_hashes "$checkout" && printf '%s\n' "$@"; } | sha256sum)
    echo "$ROOT/releases/${hash:0:12}"
}

build_release() {
    local release=$1 checkout=$2 python=$3 torch_index=$4 extras=$5 wheelhouse=$6
    [[ ! -e $release/complete ]] || return 0
    say "Building $release. That takes some minutes"
    rm -rf "$release"
    "$python" -I -m venv "$release"
    copy_source "$checkout" "$release/source"
    mkdir -m 700 "$release/choices" "$release/tmp" # /tmp may be too small for the wheels
    local pip=(env "TMPDIR=$release/tmp" "$release/bin/pip" install --quiet --no-cache-dir
        --disable-pip-version-check --constraint "$release/source/constraints.txt")
    [[ -z $wheelhouse ]] || pip+=(--no-index --find-links "$wheelhouse/wheels")
    if ! {
        [[ -z $torch_index || -n $wheelhouse ]] ||
            "${pip[@]}" --no-deps --index-url "$torch_index" torch torchvision
    } || ! "${pip[@]}" "$release/source${extras:+[$extras]}"; then
        rm -rf "$release"
        die "pip failed, and no service was touched. Check the disk, and the index or wheelhouse."
    fi
    mv "$release/source/installers" "$release/"
    rm -rf "$release/source" "$release/tmp"
    echo "$python" >"$release/choices/python"
    echo "$torch_index" >"$release/choices/torch-index"
    echo "$extras" >"$release/choices/extras"
    sync -f "$release"
    touch "$release/complete"
}

# An environment that was made by hand directly in /opt/densa counts as a release from here on.
adopt_manual_install() {
    [[ -e $ROOT/pyvenv.cfg && ! -e $CURRENT ]] || return 0
    mkdir -p "$ROOT/installers"
    find /etc/systemd/system -maxdepth 1 -name 'densa*.service' -exec cp -t "$ROOT/installers" {} +
    point "$CURRENT" "$ROOT"
}

# Keeps the current release and the previous one.
prune_releases() {
    local each
    for each in "$ROOT"/releases/*; do
        [[ $each -ef $CURRENT || $each -ef $PREVIOUS ]] || rm -rf "$each"
    done
    if [[ ! $ROOT -ef $CURRENT && ! $ROOT -ef $PREVIOUS ]]; then
        rm -rf "${ROOT:?}"/{bin,include,installers,lib,lib64,share,pyvenv.cfg}
    fi
}
