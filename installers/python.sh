# shellcheck shell=bash
# Find a Python that can run Densa, or install one.

# Ubuntu 22.04's python3.11 is a release candidate, and Debian packages ensurepip apart.
is_usable_python() {
    "$1" -I -c 'import ensurepip, sqlite3, ssl, sys, venv
sys.exit(sys.version_info < (3, 11) or sys.version_info.releaselevel != "final")' 2>/dev/null
}

# Prints the path of the one given, or else of the system's best.
find_python() {
    local each candidates=(/usr/{,local/}bin/python3.11 /usr/bin/python3{,.12})
    [[ -z $1 ]] || candidates=("$1")
    for each in "${candidates[@]}"; do
        if is_usable_python "$each"; then
            "$each" -I -c 'import os, sys; print(os.path.realpath(sys.executable))'
            return
        fi
    done
    return 1
}

install_python() {
    say "Installing Python from the system's packages"
    if command -v apt-get >/dev/null; then
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends python3 python3-venv ca-certificates \
            >/dev/null
    elif command -v dnf >/dev/null; then
        dnf install -qy python3.11 python3.11-pip || dnf install -qy python3 python3-pip
    fi
}

no_python() {
    die "${1:-This host} offers no final release of Python 3.11 or later with the venv module." \
        "Install one under /usr or /opt, and name it with --python PATH."
}
