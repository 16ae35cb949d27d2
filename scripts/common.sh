# Shared by the set-up scripts, which make runs from the top of the checkout.

have() { command -v "$1" >/dev/null; }

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

apt_install() {
    have apt-get || return 1
    echo "Installing $* with apt-get." >&2
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq >&2 || true # one broken source need not matter
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2
}

# The server on PATH that latchwork would choose.
find_server() { command -v redis-server || command -v valkey-server; }

major_version() { "$1" --version | sed -n 's/.* v=\([0-9]*\)\..*/\1/p'; }
