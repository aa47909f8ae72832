#!/bin/sh
# Prints the path of a Python that can make a virtual environment, or nothing if there is none.
# The arguments are patterns of versions, best first: find-python.sh 3.12 '3.1[1-9]'

candidates() {
    command -v python3
    command -v python
    IFS=:
    for folder in $PATH; do
        ls "$folder"/python3.?? 2>/dev/null
    done
    # Outside the versions that are selected, pyenv's commands refuse to run.
    if command -v pyenv >/dev/null; then
        ls "$(pyenv root)"/versions/3.??.*/bin/python 2>/dev/null
    fi
}

describe='import ensurepip, sys; print("%d.%d %s" % (sys.version_info[0], sys.version_info[1], sys.executable))'
found=$(candidates | while read -r python; do "$python" -c "$describe" 2>/dev/null </dev/null; done)

for wanted in "$@"; do
    path=$(printf '%s\n' "$found" | sed -n "s/^$wanted //p" | sed -n 1p)
    if [ -n "$path" ]; then
        printf '%s\n' "$path"
        break
    fi
done
