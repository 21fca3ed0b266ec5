# The first program in an image that is not ours: it sets the variables that ours has, and becomes the toolbox's Python.
# `fill.py` sets $toolbox and $linker above this. It uses no program of the image's but the shell.
# shellcheck shell=sh disable=SC2154

# The loader reports this, since only it knows when somebody listens.
if [ ! -e "$linker" ] || [ -e /etc/alpine-release ]; then
    library="no glibc"
    for file in /lib/ld-musl-*; do [ ! -e "$file" ] || library="musl, not glibc"; done
    export SANDBOXD_UNFIT="it has $library, which the harnesses need; use a Debian or Ubuntu variant of it"
fi

# The adapters are tested with these harnesses, and checkouts need a git as new as ours. Otherwise the image's tools win.
first=$toolbox/harnesses/bin
case $(git --version 2>/dev/null) in
"git version 1."* | "git version 2."[0-9].* | "git version 2."[12][0-9].* | "git version 2.3"[0-8].*) first=$first:$toolbox/git ;;
esac
export PATH="$first:$PATH:/sandbox/local/bin:$toolbox/bin"

# Official images point these at the root, which is read-only here.
[ -z "${GEM_HOME-}" ] || export GEM_PATH="${GEM_PATH-}:$GEM_HOME:"
for name in GOPATH GOMODCACHE GOCACHE CARGO_HOME GEM_HOME BUNDLE_APP_CONFIG COMPOSER_HOME GRADLE_USER_HOME PNPM_HOME \
    DENO_DIR NUGET_PACKAGES; do
    eval "folder=\${$name-}"
    if [ -n "$folder" ] && [ ! -w "$folder" ]; then
        export "$name=/sandbox/local/$name"
        case $name in
        GOPATH | CARGO_HOME | GEM_HOME) PATH=$PATH:/sandbox/local/$name/bin ;;
        PNPM_HOME) PATH=$PATH:/sandbox/local/$name ;;
        esac
    fi
done
unset MAVEN_CONFIG # Maven's image names root's folder with it, and its wrapper takes that for an argument.

export PYTHONUSERBASE=/sandbox/local PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export NPM_CONFIG_PREFIX=/sandbox/local NPM_CONFIG_UPDATE_NOTIFIER=false
export COREPACK_HOME="${COREPACK_HOME-/sandbox/local/corepack}"

# The toolbox's programs look for authorities where Debian has them.
if [ ! -s /etc/ssl/certs/ca-certificates.crt ]; then
    for file in "${SSL_CERT_FILE-}" /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem "$toolbox/share/ca-certificates.crt"; do
        [ ! -s "$file" ] || break
    done
    export SSL_CERT_FILE="$file" GIT_SSL_CAINFO="${GIT_SSL_CAINFO-$file}"
fi

exec "$toolbox/bin/python3" "$@"
