# What the interop scripts share. Source it, after `set -euo pipefail`.
# It sets $root, $installs and $LEV_BIN (a fresh debug build, unless it is set), and enters this folder.
# shellcheck shell=bash
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
installs=$root/target/interop

if [ -z "${LEV_BIN:-}" ]; then
    # Cargo says where the binary is, as its target folder can be moved.
    LEV_BIN=$(cd "$root" && cargo build --locked --bin lev --message-format=json-render-diagnostics |
        python3 -c 'import json, sys; print(*filter(None, (json.loads(l).get("executable") for l in sys.stdin)))')
fi
[[ $LEV_BIN = /* ]] || LEV_BIN=$PWD/$LEV_BIN
if [ ! -x "$LEV_BIN" ]; then
    echo "interop: $LEV_BIN is not a program" >&2
    exit 1
fi
export LEV_BIN PYTHONPYCACHEPREFIX=$installs/pycache
cd "$root/interop" || exit

# Each install ends by recording its pins, so it is repeated only if they change or it was cut short.

# install_debian PACKAGE...: installs those that are missing.
install_debian() {
    local package missing=() as_root=()
    for package in "$@"; do
        [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

# install_conda FOLDER PACKAGE WHY: fetches a program that the machine lacks. WHY is said if that cannot be done.
install_conda() {
    echo "$2" | cmp -s - "$1/pins" && return
    if ! command -v micromamba >/dev/null; then
        echo "interop: $3; install it, or micromamba to fetch it" >&2
        exit 1
    fi
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --channel conda-forge "$2"
    echo "$2" >"$1/pins"
}

# install_python VENV REQUIREMENTS [PYTHON]
install_python() {
    cmp -s "$2" "$1/pins" && return
    "${3:-python3}" -m venv --clear "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check -r "$2"
    cp "$2" "$1/pins"
}

# install_npm FOLDER SOURCE [PACKAGE]: installs what SOURCE's lock file names. Only PACKAGE's install script runs.
install_npm() {
    cat "$2/package.json" "$2/package-lock.json" | cmp -s - "$1/pins" && return
    rm -rf "$1"
    mkdir -p "$1"
    cp "$2/package.json" "$2/package-lock.json" "$1"
    # `npm install` keeps the locked versions. `npm ci` refuses a lock that lacks the optional binaries of other platforms.
    (cd "$1" && npm install --ignore-scripts --no-audit --no-fund --loglevel=error)
    [ -z "${3:-}" ] || (cd "$1" && npm rebuild --loglevel=error "$3")
    cat "$2/package.json" "$2/package-lock.json" >"$1/pins"
}

# end_of_installs: with $ONLY_INSTALL set, a script ends here. So CI can install while it compiles.
end_of_installs() {
    [ -z "${ONLY_INSTALL:-}" ] || exit 0
}

# lint_python VENV PATH...
lint_python() {
    "$1/bin/python" -m ruff check --no-cache --config pyproject.toml "${@:2}"
    "$1/bin/python" -m ruff format --no-cache --config pyproject.toml --check "${@:2}"
}
