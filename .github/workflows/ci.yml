name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      # The oldest Rust that Rheo supports. A newer clippy would bring lints of its own.
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      # `.ci/run` installs MongoDB and cargo-deny with it.
      - uses: mamba-org/setup-micromamba@v2
      # Lets the fault runs mount a small disk to fill.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
