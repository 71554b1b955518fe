#!/usr/bin/env bash
# Runs each example briefly on synthetic data. Usage: examples/smoke.sh SCRATCH_FOLDER
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?Give a scratch folder}"
cd "$(mktemp -d "$1/examples.XXXXXX")"
export TF_CPP_MIN_LOG_LEVEL=2 TFDS_DATA_DIR=$PWD/data

python - <<'PYTHON'
from sartorius_cassava_datasets.competitions import COMPETITIONS
from sartorius_cassava_datasets.synthetic import make_download

for name, count in [("cassava_leaf_disease", 300), ("sartorius_cells", 40), ("hubmap_organs", 40)]:
    make_download(COMPETITIONS[name], "downloads", count=count, size=(96, 128))
PYTHON
scd build cassava_leaf_disease/96px sartorius_cells/original hubmap_organs/64px --source downloads

# run FOLDER LEAST_SCORE SCRIPT CONFIG [OPTION...]
run() {
    python "$examples/$3" "${@:4}" --out "$1"
    test -s "$1/submission.csv"
    scd score "$4" "$1/validation.csv" --json > "$1/again.json"
    python - "$1" "$2" <<'PYTHON'
import json, pathlib, sys

folder, least = pathlib.Path(sys.argv[1]), float(sys.argv[2])
result, again = (json.loads((folder / name).read_text()) for name in ("result.json", "again.json"))
assert result["score"] == again["score"], "scd score disagrees with the result file"
assert result["score"] > least, f"{folder} scored {result['score']}, not above {least}"
PYTHON
}

run baseline 0 threshold_baseline.py sartorius_cells/original_fold0
# Always naming the commonest class scores about 0.6.
KERAS_BACKEND=tensorflow run leaves 0.75 train_classifier.py cassava_leaf_disease/96px_fold0 \
    --steps 200 --batch-size 16 --width 8 --image-size 64 --learning-rate 0.01
KERAS_BACKEND=tensorflow run cells 0.2 train_unet.py sartorius_cells/original_fold0 \
    --steps 150 --width 8 --crop-size 48 --learning-rate 0.01
# Two simulated devices, to go the way that a TPU or several GPUs go.
KERAS_BACKEND=jax JAX_NUM_CPU_DEVICES=2 run tissue 0.5 train_unet.py hubmap_organs/64px_fold0 \
    --steps 100 --width 4 --crop-size 32 --learning-rate 0.02
