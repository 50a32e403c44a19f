name: tables
on: workflow_dispatch
permissions:
  contents: read
jobs:
  tables:
    runs-on: ubuntu-latest
    timeout-minutes: 330
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # torch without CUDA
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make .venv/installed
      - run: .venv/bin/pip install --constraint constraints.txt --editable ".[bench]" # the speed table's peers
      - run: make tables
      - uses: actions/upload-artifact@v7
        with:
          name: tables
          path: |
            data/results
            figures
