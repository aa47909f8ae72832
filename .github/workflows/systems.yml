# Tests the wheels on each system's own hardware, and compares their models with those of x86-64 Linux.
name: Systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  build:
    name: Build the wheels and record the models
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make wheel
      - name: Install the wheel
        run: python -m pip install "$(echo dist/hornbeam-*-manylinux2014_x86_64.whl)[test]"
      - name: Record the models
        run: python -m tests.platforms.same_bytes record build/recorded
      - uses: actions/upload-artifact@v6
        with:
          name: wheels
          path: dist/*.whl
          if-no-files-found: error
      - uses: actions/upload-artifact@v6
        with:
          name: recorded
          path: build/recorded
          if-no-files-found: error

  test:
    name: ${{ matrix.system.runner }}, Python ${{ matrix.python }}
    needs: build
    runs-on: ${{ matrix.system.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
        system:
          - { runner: ubuntu-24.04, tag: manylinux2014_x86_64 }
          - { runner: ubuntu-24.04-arm, tag: manylinux2014_aarch64 }
          - { runner: macos-15, tag: macosx_11_0_arm64 }
          - { runner: windows-2025, tag: win_amd64 }
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v7
        with:
          name: wheels
          path: dist
      - uses: actions/download-artifact@v7
        with:
          name: recorded
          path: build/recorded
      - name: Install OpenMP, which XGBoost needs
        if: runner.os == 'macOS'
        run: brew install libomp
      - name: Install the wheel
        id: install
        env:
          TAG: ${{ matrix.system.tag }}
        run: python -m pip install "$(echo dist/hornbeam-*-"$TAG".whl)[test]"
      - name: Compare the models with those of x86-64 Linux
        run: python -m tests.platforms.same_bytes compare build/recorded
      - name: Run the tests
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: python -m pytest -q -rfEs --numprocesses auto --dist worksteal --ignore tests/fuzz/test_processors.py
