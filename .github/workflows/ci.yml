name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # test-real-data is left out, since its data sets are not in the repository.
        target: [test, lint, docs, test-install, test-triton, test-reference]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # test-install clones this checkout
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: | # the last is the default
            3.12
            3.15
          cache: pip
          cache-dependency-path: pyproject.toml
      - name: Install Weka and Graphviz, which judge the trees
        if: matrix.target == 'test'
        run: sudo apt-get update -qq && sudo apt-get install -y --no-install-recommends weka graphviz
      - run: make ${{ matrix.target }}
