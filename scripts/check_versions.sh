#!/usr/bin/env bash
# Run the readers' tests on the lowest or the newest versions that pyproject.toml allows of the
# libraries that read files. They go in front of .venv, which supplies everything else.
#   scripts/check_versions.sh lowest|newest
set -euo pipefail
cd "$(dirname "$0")/.."
libraries=$(mktemp -d)
trap 'rm -rf "$libraries"' EXIT

ranges=$(grep -oE '"(chardet|icu4py|pyarrow|python-calamine|regex|universal-pathlib|xopen)>=[0-9.]+' pyproject.toml | tr -d '"')
case ${1:-} in
  lowest) wanted=${ranges//>=/==} ;;
  newest) wanted=$ranges ;;
  *) echo "usage: $0 lowest|newest" >&2; exit 2 ;;
esac
.venv/bin/python -m pip install --quiet --no-compile --target "$libraries" $wanted
PYTHONPATH=$libraries .venv/bin/python -m pytest --quiet hiernn/_urls.py \
  tests/data/test_{bulk,encodings,foreign_types,formats,words_and_sentences}.py
