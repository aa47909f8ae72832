#!/bin/sh
# Installs Hornbeam into an empty environment, from a wheel and then from the last commit, and uses it
# outside the checkout with only its required dependencies. Run it as `make test-install`.
set -eu
checkout=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m venv "$scratch/venv"
cd "$scratch"
unset PYTHONPATH
export PATH="$scratch/venv/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

cp "$checkout/examples/demo.py" .
printf 'size,colour,kind\n' > fruit.csv
for size in $(seq 30); do printf '%s,red,apple\n1%s0,green,melon\n' "$size" "$size"; done >> fruit.csv
pip wheel --no-deps --wheel-dir wheels "$checkout"

for source in wheels/*.whl "git+file://$checkout"; do
    pip install "$source"
    python demo.py
    hornbeam train fruit.csv --target kind --model fruit.json
    hornbeam predict fruit.json fruit.csv --output predictions.csv
    grep -q '^"melon",' predictions.csv
    pip uninstall --yes hornbeam
done
echo "Both installs work."
