name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  pycave:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: conda-incubator/setup-miniconda@v3
        with:
          miniforge-version: latest
          activate-environment: "" # so that conda's Python does not hide the one above
      - run: make test-pycave

  slurm:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      image: debian:12
      options: --privileged # for the daemons' own network
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq
      - run: >-
          apt-get install -qq --no-install-recommends
          ca-certificates iproute2 make munge python3-venv slurm-client slurmctld slurmd
        env:
          DEBIAN_FRONTEND: noninteractive
      - run: make test-slurm
