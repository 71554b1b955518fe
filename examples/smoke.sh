#!/usr/bin/env bash
# Runs each example briefly on synthetic data. Usage: examples/smoke.sh SCRATCH_FOLDER
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?Give a scratch folder}"
cd "$(mktemp -d "$1/examples.XXXXXX")"
export TF_CPP_MIN_LOG_LEVEL=2 TFDS_DATA_DIR=$PWD/data
trap 'chmod -R u+w .' EXIT
cassava=cassava-leaf-disease-classification

python - <<'PYTHON'
import shutil

from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.datasets.synthetic import make_download

for name, count in [("cassava_leaf_disease", 300), ("sartorius_cells", 40), ("hubmap_organs", 40)]:
    make_download(COMPETITIONS[name], "downloads", count=count, size=(96, 128))

# A hidden test set: images that no model has seen, with their labels kept aside.
hidden = make_download(COMPETITIONS["cassava_leaf_disease"], "hidden", count=60, size=(96, 128), seed=1)
shutil.rmtree(hidden / "test_images")
(hidden / "train_images").rename(hidden / "test_images")
header, *rows = (hidden / "train.csv").rename("answers.csv").read_text().splitlines()
(hidden / "sample_submission.csv").write_text("\n".join([header, *(row[:-1] + "4" for row in rows)]))
PYTHON

# run FOLDER SCRIPT [ARGUMENT...]
run() {
    echo "-- $1 ($SECONDS s)"
    python "$examples/$2" "${@:3}" --out "$1"
}

run faces keypoints.py
run baseline threshold_baseline.py sartorius_cells/original_fold0 --source downloads
KERAS_BACKEND=tensorflow run leaves train_classifier.py cassava_leaf_disease/96px_fold0 \
    --source downloads --steps 200 --batch-size 16 --width 8 --image-size 64 --learning-rate 0.01
KERAS_BACKEND=tensorflow run cells train_unet.py sartorius_cells/original_fold0 \
    --steps 150 --width 8 --crop-size 48 --learning-rate 0.01
# Two simulated devices, to go the way that a TPU or several GPUs go.
KERAS_BACKEND=jax JAX_NUM_CPU_DEVICES=2 run tissue train_unet.py hubmap_organs/0.8um_tile40_fold0 \
    --source downloads --steps 100 --width 4 --learning-rate 0.02 --tta flips
run timm finetune_timm.py "downloads/$cassava" --folds 2 --steps 60 --batch-size 16 --image-size 64 \
    --learning-rate 0.002

echo "-- notebook ($SECONDS s)"
mkdir notebook
chmod -R a-w hidden timm
touch before-notebook
TFDS_DATA_DIR=$PWD/nothing HF_HUB_OFFLINE=1 papermill "$examples/inference.ipynb" executed.ipynb \
    --cwd notebook --no-progress-bar -p DOWNLOAD "$PWD/hidden/$cassava" -p WEIGHTS "$PWD/timm"
# Permissions do not stop root.
test ! -e nothing
test -z "$(find hidden timm -newer before-notebook)"

echo "-- checks ($SECONDS s)"
python "$examples/smoke_checks.py"
