name: minimums
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  minimums:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # torch without CUDA
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: settings.ini
      - run: tools/check_minimums.sh
