# shellcheck shell=bash
# What the set-up scripts share. Written for bash 3.2, which macOS ships.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Outside the clone, and short, because it holds sockets and a socket's path has at most 107 bytes.
STATE=${SANDBOXD_DEV_DIR:-/var/tmp/sandboxd-dev-$(id -u)}
TOOLS=$STATE/tools
PATH=$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }
has() { type -P "$1" >/dev/null; }
debian_root() { [ "$(id -u)" = 0 ] && [ -f /etc/debian_version ]; }

# Programs are run from here, so it must be nobody else's.
mkdir -p "$STATE"
[ -O "$STATE" ] || die "$STATE belongs to another user; set SANDBOXD_DEV_DIR to a folder of your own"

# quietly COMMAND...: show a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { echo "$output" | tail -n 40 >&2; return 1; }
}

# wait_until SECONDS COMMAND...
wait_until() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || return 1
        sleep 0.2
    done
}

# The lock lets set-up steps run side by side. One broken source must not stop an install from the others.
apt_update() { flock -o "$STATE/apt.lock" apt-get update -qq >/dev/null 2>&1 || true; }

# need COMMAND:PACKAGE...: install the Debian package of each missing command, or say what to install.
need() {
    local pair missing=
    for pair in "$@"; do has "${pair%%:*}" || missing="$missing ${pair#*:}"; done
    [ -n "$missing" ] || return 0
    debian_root || die "install$missing, then run this again"
    say "Installing$missing"
    apt_update
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 quietly flock -o "$STATE/apt.lock" \
        apt-get install -y -qq -o DPkg::Lock::Timeout=300 --no-install-recommends $missing
}

# conda_prefix FOLDER ARGUMENT...: install packages from conda-forge into a folder of their own.
conda_prefix() {
    local folder=$1
    shift
    has micromamba || die "install micromamba, which fetches $*, then run this again"
    rm -rf "$folder"
    quietly micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
}

# conda_tool COMMAND PACKAGE...: put a command from conda-forge in $TOOLS/bin, unless the machine has it.
conda_tool() {
    local name=$1
    shift
    if has "$name" || [ -x "$TOOLS/bin/$name" ]; then return; fi
    has micromamba || die "install $name, then run this again"
    say "Installing $name"
    conda_prefix "$TOOLS/$name" "$@"
    mkdir -p "$TOOLS/bin"
    ln -sf "../$name/bin/$name" "$TOOLS/bin/$name"
}

# together STEP...: run functions side by side, and fail if any of them does.
together() {
    local step pid pids='' failed=0
    for step in "$@"; do
        $step &
        pids="$pids $!"
    done
    for pid in $pids; do wait "$pid" || failed=1; done
    return $failed
}

# alive PID_FILE: whether that process runs and names $DIR. After a kill, its number may have gone to another.
alive() { [ -s "$1" ] && grep -qsaF "$DIR/" "/proc/$(cat "$1")/cmdline"; }

# unmount_below FOLDER. An engine leaves mounts behind, which would keep its folder from being deleted.
unmount_below() {
    [ -d "$1" ] || return 0
    findmnt --list --noheadings --output TARGET | awk -v dir="$1/" 'index($0, dir) == 1' | sort -r |
        while read -r mount; do umount "$mount" || true; done
}

use_engine() {
    DOCKER_HOST=$("$ROOT/scripts/engine" find)
    export DOCKER_HOST
}
