# shellcheck shell=bash
# The namespaces that the cluster lives in.

# The init process names the cluster's folder on its command line, which tells it from a later process with its number.
running() { [ -s "$DIR/pid" ] && grep -qsaF "$DIR/" "/proc/$(cat "$DIR/pid")/cmdline"; }
gone() { [ ! -e "/proc/$1/ns/net" ]; }

inside() {
    running || die "the test cluster is not running; start it with scripts/cluster up"
    nsenter --target "$(cat "$DIR/pid")" --pid --mount --net --uts "$@"
}

# service PROGRAM ARGUMENT...
service() { inside env -i PATH="$PROGRAMS/bin:$PATH" setsid --fork "$@" </dev/null >>"$LOGS/$1.log" 2>&1; }

# expect WHAT COMMAND...
expect() {
    local what=$1
    shift
    wait_until 180 "$@" || die "$what did not come up; the logs are in $LOGS"
}

cgroup_roots() { findmnt --list --noheadings --output TARGET --types cgroup,cgroup2; }

make_cgroups() {
    local root
    for root in $(cgroup_roots); do
        mkdir -p "$root/$NAME"
        # On cgroup v1 a new cpuset has no cores and no memory.
        if [ -e "$root/cpuset.cpu_exclusive" ]; then
            cat "$root/cpuset.cpus" >"$root/$NAME/cpuset.cpus"
            cat "$root/cpuset.mems" >"$root/$NAME/cpuset.mems"
        fi
    done
}

remove_cgroups() {
    local root
    for root in $(cgroup_roots); do
        if [ -d "$root/$NAME" ]; then find "$root/$NAME" -depth -type d -delete || return 1; fi
    done
}

start_host() {
    mkdir -p "$DIR"/{lib,log,sysctl}
    cp "$(type -P catatonit)" "$DIR/pause"
    # Until /proc is mounted anew, it shows the shell its number outside the namespace.
    # shellcheck disable=SC2016
    setsid --fork unshare --fork --pid --mount --net --uts sh -ec '
        read -r pid _ </proc/self/stat
        mount -t proc proc /proc
        echo "$pid" >"$1/pid"
        exec "$1/pause" -P' "$DIR/init" "$DIR" </dev/null >"$LOGS/init.log" 2>&1
    expect "the node's namespaces" running

    ip link add "$NAME" type veth peer name eth0 netns "$(cat "$DIR/pid")"
    ip link set "$NAME" alias "$DIR" up
    ip address add "$MACHINE_IP/30" dev "$NAME"
    ip route add "10.$NET.0.0/16" via "$NODE_IP"
    make_cgroups

    inside bash -e <<SCRIPT
hostname node
mount -t tmpfs -o mode=755 tmpfs /run
mount --bind "$DIR/lib" /var/lib
mount --bind "$DIR/log" /var/log
[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf
ip link set lo up
ip address add $NODE_IP/30 dev eth0
ip link set eth0 up
# Services need a route to be translated on. There is no default route, so nothing leaves the cluster.
ip route add 10.$NET.128.0/20 dev eth0
echo 1 >/proc/sys/net/ipv4/ip_forward
# The kubelet would set these for the whole machine, so it is shown files that hold what it wants.
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=\$(mktemp -p "$DIR/sysctl")
    echo "\${pair#*=}" >"\$file"
    mount --bind "\$file" "/proc/sys/\${pair%=*}"
done
mount --make-rshared /
SCRIPT
}

stop_host() {
    local pid owner
    # State that outlived its cluster may name a network that another cluster has taken since.
    owner=$(cat "/sys/class/net/$NAME/ifalias" 2>/dev/null || true)
    if [ "$owner" = "$DIR" ]; then ip link delete "$NAME"; fi
    if running; then
        pid=$(cat "$DIR/pid")
        kill -KILL "$pid"
        wait_until 60 gone "$pid" || die "the cluster's processes do not end"
    fi
    if [ "${owner:-$DIR}" = "$DIR" ]; then wait_until 60 remove_cgroups || die "the cgroup $NAME does not empty"; fi
}
