# Runs a command of Claude Code's in a shell of its own, so that the shell which Claude Code waits for can leave
# early, at SIGURG. Claude Code gives it a file for its output, so the command goes on writing there.

_sandboxd_detach() {
    # Claude Code deletes the file once it has read it, and refuses one that has a second link. So it is copied.
    local log=${TMPDIR:-/tmp}/command-$$-$RANDOM.log
    exec 9<"/proc/$$/fd/1"
    tail --bytes=+1 --follow --sleep-interval=0.2 --pid="$_sandboxd_child" <&9 >"$log" 2>&1 &
    printf '\n%s %s\n' "$_sandboxd_detached_note" "$log"
    exit 0
}

_sandboxd_detached_note=${SANDBOXD_DETACHED_NOTE-}
unset SANDBOXD_DETACHED_NOTE
(
    trap - INT QUIT # A background job would ignore them.
    "$BASH" -c "$BASH_EXECUTION_STRING"
    status=$?
    kill -0 $$ 2>/dev/null || printf '\n[exit status %s]\n' "$status"
    exit "$status"
) <&0 &
_sandboxd_child=$!
trap _sandboxd_detach URG
wait "$_sandboxd_child"
exit
