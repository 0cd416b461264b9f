# shellcheck shell=bash
# Messages, and the checks of the command line.

say() { printf '==> %s\n' "$*"; }

warn() { printf 'Warning: %s\n' "$*" >&2; }

die() {
    printf 'Error: %s\n' "$*" >&2
    exit 1
}

misuse() {
    printf 'Error: %s See %s --help.\n' "$*" "${0##*/}" >&2
    exit 2
}

# Takes the rest of the command line, from the option on.
need_value() {
    [[ $# -ge 2 && $2 != --* ]] || misuse "$1 needs a value."
}
