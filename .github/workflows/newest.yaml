# `pip install` takes the newest releases, not the pins. This finds out when one of them breaks us.
name: Newest releases

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

jobs:
  smoke:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --no-cache-dir '.[dev]'
      - run: pip freeze
      - name: Run the smoke study from the installed package
        run: |
          mkdir "$RUNNER_TEMP/smoke"
          cp tests/smoke.yaml "$RUNNER_TEMP/smoke/config.yaml"
          cd "$RUNNER_TEMP/smoke"
          faceparity run
      - run: pytest tests/test_embedders.py tests/test_faces.py tests/test_state_dicts.py
