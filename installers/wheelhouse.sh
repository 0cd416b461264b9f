#!/bin/bash
# Gather all that install.sh needs on a host without internet.
set -euo pipefail

INSTALLERS=$(dirname "$(realpath "$0")")
# shellcheck source-path=SCRIPTDIR
{
    . "$INSTALLERS/common.sh"
    . "$INSTALLERS/python.sh"
    . "$INSTALLERS/source.sh"
}

usage() {
    cat <<'TEXT'
Usage: wheelhouse.sh DIR [--python PATH] [--torch-index URL] [--tensorrt]

Makes the new folder DIR, with this checkout's source and every wheel that it needs. Run it with
the same processor type, distribution and Python version as the host that will install from it.
TEXT
}

folder='' asked='' torch_index='' extras=''
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --python) need_value "$@" && asked=$2 && shift ;;
    --torch-index) need_value "$@" && torch_index=$2 && shift ;;
    --tensorrt) extras=tensorrt ;;
    -*) misuse "There is no option $1." ;;
    *)
        [[ -z $folder ]] || misuse "Name one folder."
        folder=$1
        ;;
    esac
    shift
done
[[ -n $folder ]] || misuse "Name a new folder."
[[ ! -e $folder ]] || die "$folder exists, and is untouched. Name a new folder."
python=$(find_python "$asked") || no_python "$asked"

mkdir -p "$folder"
folder=$(realpath "$folder") work=$(realpath "$folder")/work
trap 'rm -rf "$folder"' EXIT
say "Gathering wheels. That takes some minutes"
copy_source "${INSTALLERS%/*}" "$folder/source"
copy_source "${INSTALLERS%/*}" "$work/source"
"$python" -I -m venv "$work/venv"
pip=(env "TMPDIR=$work" "$work/venv/bin/pip" wheel --quiet --disable-pip-version-check
    --constraint "$work/source/constraints.txt" --wheel-dir "$folder/wheels")
if [[ -n $torch_index ]]; then
    "${pip[@]}" --no-deps --index-url "$torch_index" torch torchvision
    pip+=("$folder"/wheels/*.whl)
fi
"${pip[@]}" setuptools "$work/source${extras:+[$extras]}"
rm -rf "$work" "$folder"/wheels/densa-*.whl # install.sh builds that from the source
trap - EXIT

say "Made $folder ($(du -sh "$folder" | cut -f1)). Copy it to the host, and run there:"
echo "    sudo DIR/source/installers/install.sh site --site NAME --wheelhouse DIR${extras:+ --$extras}"
