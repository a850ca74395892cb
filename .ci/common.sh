# What wheel-check and skinny-check share. Both work in a new folder, outside the checkout.
set -euo pipefail
tools=$(cd "$1" && pwd)/bin/python
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

quietly() {
    echo "$(basename "$0"): $*"
    "$@" >log 2>&1 || { cat log; exit 1; }
}

packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# Makes $work/repository of the files as they are now, committed or not.
make_repository() {
    mkdir repository
    cp --recursive "$checkout"/{.gitignore,pyproject.toml,README.md,LICENSE,skinny,fl_fair,conf} repository
    git -C repository init --quiet
    git -C repository add .
    git -C repository -c user.name=check -c user.email=check@example.com commit --quiet --message Check
}

# env must import its own copy, which has every file of the package and of conf/.
check_installed() {
    installed=$(packages env/bin/python)/fl_fair
    diff --recursive --exclude __pycache__ --exclude conf --exclude LICENSE "$checkout/fl_fair" "$installed"
    diff --recursive "$checkout/conf" "$installed/conf"
    [ "$(env/bin/python -c 'from fl_fair.core.installation import CONF; print(CONF)')" -ef "$installed/conf" ] ||
        { echo "The installed copy is not the one that is imported." >&2; exit 1; }
}
