#!/usr/bin/env bash
# Install hiernn in a fresh environment outside the checkout, and use it there.
#   scripts/check_install.sh wheel    from a wheel, built from the last commit
#   scripts/check_install.sh git      from the checkout's git URL
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
cd "$home"
unset PYTHONPATH
export XDG_CACHE_HOME=$home/cache

"${PYTHON:-python3}" -m venv environment
PATH=$home/environment/bin:$PATH
case ${1:-} in
  wheel)
    git clone --quiet "$checkout" source
    pip wheel --quiet --no-deps --wheel-dir dist ./source
    rm -rf source
    package=$(echo dist/*.whl)
    ;;
  git) package=git+file://$checkout ;;
  *) echo "usage: $0 wheel|git" >&2; exit 2 ;;
esac
pip install --quiet --no-compile --constraint "$checkout/constraints.txt" "$package"
test -f environment/lib/*/site-packages/hiernn/py.typed

mkdir -p conf/experiment
cat > conf/experiment/mine.yaml <<'END'
# @package _global_
defaults: [{ override /model: small }]
trainer: { max_epochs: 1, limit_train_batches: 5 }
END
hiernn train --config-dir conf experiment=mine hydra.run.dir=run
hiernn train --config-dir conf experiment=mine -m model.inner.cell=lstm,gru hydra.sweep.dir=sweep
hiernn evaluate checkpoint=run output=scores.json
hiernn predict checkpoint=run 'input=run/demo/*test*' output=predictions.csv
for file in run/report.html sweep/leaderboard.csv sweep/report.html scores.json predictions.csv; do
  test -s $file
done
echo "The $1 install works."
