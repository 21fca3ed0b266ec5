# Runs a project's set-up command, $1. Once it has passed, its variables are written to the file $SANDBOXD_EXPORTS.
# With -e and pipefail, a step that fails is not hidden by the steps after it.
exec 2>&1
set -e
if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi
yes() { command yes "$@" || true; } # It ends only when its pipe breaks.

_sandboxd_command=$1 _sandboxd_exports=$SANDBOXD_EXPORTS _sandboxd_env=$(command -v env)
shift
_sandboxd_export() { "$_sandboxd_env" -0 >"$_sandboxd_exports" || true; }
trap '{ _sandboxd_status=$?; set +x; } 2>/dev/null; [ $_sandboxd_status != 0 ] || _sandboxd_export' EXIT
eval "$_sandboxd_command"
{ _sandboxd_status=$?; set +x; } 2>/dev/null
[ $_sandboxd_status != 0 ] || _sandboxd_export # The command may have set a trap of its own.
exit $_sandboxd_status
