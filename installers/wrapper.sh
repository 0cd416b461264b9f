#!/bin/bash
# Installed as `densa` and `densa-coordinator`: run a command as a service's user, on its home.
set -euo pipefail

name=${DENSA_SERVICE:-${0##*/}}
if [[ ${1:-} == coordinator ]]; then
    name=densa-coordinator
elif [[ -z ${DENSA_SERVICE:-} && ! -e /etc/systemd/system/densa.service ]]; then
    name=densa-coordinator
fi
home=/var/lib/$name cache=/var/cache/$name
if [[ ! -d $home ]]; then
    echo "Error: $name is not installed on this host." >&2
    exit 1
fi

user=$(stat -Lc %U "$home") become=()
if [[ $EUID == 0 ]]; then
    groups=$(id -G "$user")
    [[ ${1:-} != support-bundle ]] || groups+=" $(getent group systemd-journal | cut -d: -f3)"
    become=(setpriv --reuid "$user" --regid "$(id -g "$user")" --groups "${groups// /,}")
elif [[ ! -O $home ]]; then
    echo "Error: Only root and $user may open $home. Use sudo." >&2
    exit 1
fi

if ! "${become[@]}" test -x "$PWD"; then
    for each in "$@"; do
        [[ $each == /* || ! -e $each ]] ||
            echo "Warning: The user $user cannot enter $PWD, so it will not find $each." >&2
    done
    cd /
fi

# Not `env -i`, which would show the passphrase in the list of processes.
export SUDO_USER=${SUDO_USER:-$(id -un)}
for each in $(compgen -e); do
    case $each in
    SUDO_USER | DENSA_PASSPHRASE | HTTPS_PROXY | https_proxy | NO_PROXY | no_proxy) ;;
    SSL_CERT_FILE | TERM | NO_COLOR | COLUMNS | LANG | LC_* | TZ) ;;
    *) export -n "${each?}" ;;
    esac
done
export PATH=/usr/local/bin:/usr/bin:/bin USER=$user DENSA_HOME=$home HOME=$cache HF_HOME=$cache
umask 077
exec "${become[@]}" /opt/densa/current/bin/densa "$@"
