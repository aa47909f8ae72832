#!/bin/sh
# Installs Hornbeam into an empty environment, from a wheel and then from the last commit, and uses it
# outside the checkout: with only its required dependencies, and then with `all`. Run it as `make test-install`.
set -eu
checkout=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m venv "$scratch/venv"
cd "$scratch"
unset PYTHONPATH
export PATH="$scratch/venv/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

cp "$checkout/examples/demo.py" .
sed -n '/^```python/,/^```$/p' "$checkout/README.md" | grep -v '^```' > readme.py
printf 'size,colour,kind\n' > fruit.csv
for size in $(seq 30); do printf '%s,red,apple\n1%s0,green,melon\n' "$size" "$size"; done >> fruit.csv
pip wheel --no-deps --wheel-dir wheels "$checkout"

pip install wheels/*.whl
python demo.py
hornbeam --help 2>&1 | grep -F 'pip install "hornbeam[cli]"'

use_the_command() {
    hornbeam train fruit.csv --target kind --model fruit.json
    hornbeam predict fruit.json fruit.csv --output predictions.csv
    grep -q '^"melon",' predictions.csv
}
pip install "hornbeam[cli]" # adds to the wheel that is installed
use_the_command

pip uninstall --yes hornbeam
pip install "git+file://$checkout"
pip install "hornbeam[all]"
use_the_command
python readme.py
echo "The installs work."
