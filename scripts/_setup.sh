# Sourced by the other scripts: enters the checkout and makes .venv if it is missing or stale.
# TORCHBUDGET_PINS adds requirements to the install, such as exact torch versions.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

setup() {
    local extras=${1:-} stamp=".venv/.installed-${1:-base}"
    [ -x .venv/bin/python ] || python3 -m venv .venv
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Installing torchbudget into .venv ..." >&2
        # shellcheck disable=SC2086
        .venv/bin/python -m pip install --quiet ${TORCHBUDGET_PINS:-} -e ".${extras:+[$extras]}"
        cp pyproject.toml "$stamp"
    fi
}
