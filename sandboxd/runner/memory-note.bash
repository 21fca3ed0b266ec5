# Bash reads this file as it starts, through BASH_ENV. The shell of an agent's command then ends by printing
# SANDBOXD_MEMORY_NOTE, if the kernel killed a process for memory meanwhile. Shells that it starts are left alone.

_sandboxd_count_kills() {
    local file name count
    for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
        if [ -r "$file" ]; then
            while IFS=' ' read -r name count; do
                if [ "$name" = oom_kill ]; then _sandboxd_kills=$count; fi
            done <"$file"
        fi
    done
}

_sandboxd_tell_kills() {
    local before=$_sandboxd_kills
    _sandboxd_count_kills
    if [ "$_sandboxd_kills" != "$before" ]; then printf '%s\n' "$_sandboxd_note" >&2; fi
}

_sandboxd_own_env=${SANDBOXD_BASH_ENV-}
# A harness may itself be started by a script, which must pass all this on.
if [ -n "${BASH_EXECUTION_STRING-}" ]; then
    _sandboxd_kills=0 _sandboxd_note=${SANDBOXD_MEMORY_NOTE-}
    unset SANDBOXD_BASH_ENV SANDBOXD_MEMORY_NOTE
    if [ -n "$_sandboxd_own_env" ]; then BASH_ENV=$_sandboxd_own_env; else unset BASH_ENV; fi
    _sandboxd_count_kills
    trap '{ set +x; } 2>/dev/null; _sandboxd_tell_kills' EXIT
    # Claude Code's adapter names a script here, which then runs the command.
    _sandboxd_detachable=${SANDBOXD_DETACHABLE-}
    unset SANDBOXD_DETACHABLE
    if [ -n "$_sandboxd_detachable" ] && [ -f /dev/stdout ]; then . "$_sandboxd_detachable"; fi
fi
if [ -r "$_sandboxd_own_env" ]; then . "$_sandboxd_own_env"; fi
