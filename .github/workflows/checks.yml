name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # The oldest Python that the project supports, and the newest release.
        python: ["3.11", "3.x"]
    env:
      AGENT_TEST_POSTGRES: required
      AGENT_TEST_MYSQL: required
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
          cache: pip
          cache-dependency-path: requirements.lock
      - name: Install the programs that the tests need
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap jq mariadb-server postgresql
      # On Ubuntu 24.04, AppArmor denies bubblewrap the user namespaces that the sandbox needs.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/test --quiet

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements.lock
      - run: pip install --requirement requirements.lock --editable .
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy --strict
      - run: lint-imports
