name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # Debian has Chromium as a package. Ray and Wine need SYS_ADMIN for their network namespaces.
    container:
      image: python:${{ github.event_name == 'schedule' && '3' || '3.11' }}
      options: --init --shm-size=2g --cap-add=SYS_ADMIN --cap-add=NET_ADMIN
    env:
      # Once a week: the newest Python, PyTorch and JAX, whose private names may have changed.
      NEWEST: ${{ github.event_name == 'schedule' && '1' || '' }}
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Offer PyTorch's CPU build, which is much smaller
        run: pip config set global.extra-index-url https://download.pytorch.org/whl/cpu
      - run: .ci/run

  windows:
    runs-on: windows-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e . ipykernel pytest pytest-timeout torch
      - name: Install the simulated driver, which the runner's MinGW builds
        run: python -m tests.support.simulated
      - run: python -X utf8 -m pytest --no-skips "@tests/on-windows.txt"
