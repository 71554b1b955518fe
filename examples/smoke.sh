#!/usr/bin/env bash
# Runs each example briefly on synthetic data, and salt.py on $SCD_REAL_DATA if that is set.
# Usage: examples/smoke.sh SCRATCH_FOLDER
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
if [[ -n ${SCD_REAL_DATA:-} ]]; then SCD_REAL_DATA=$(cd "$SCD_REAL_DATA" && pwd); fi
mkdir -p "${1:?Give a scratch folder}"
cd "$(mktemp -d "$1/examples.XXXXXX")"
export TF_CPP_MIN_LOG_LEVEL=2 NO_ALBUMENTATIONS_UPDATE=1 TFDS_DATA_DIR=$PWD/data
trap 'chmod -R u+w .' EXIT
cassava=cassava-leaf-disease-classification

python "$examples/smoke_data.py"
if [[ -n ${SCD_REAL_DATA:-} ]]; then
    rm -r downloads/tgs-salt
    ln -s "$SCD_REAL_DATA/other/tgs-salt" downloads/tgs-salt
fi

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
run salt salt.py downloads/tgs-salt
run wheat wheat.py downloads/wheat --image-size 96 --width 32 --steps 200
run melanoma melanoma.py downloads/melanoma --image-size 32 --steps 200
run frameworks check_loader_frameworks.py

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
