"""The package's metadata. Tool settings are in pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="sartorius-cassava-datasets",
    version="2.2.0",
    description="Image datasets, Kaggle's among them, from a download to a score and a submission",
    long_description=(Path(__file__).parent / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["sartorius_cassava_datasets*"]),
    package_data={"": ["py.typed", "templates/*"]},
    install_requires=[
        "tensorflow>=2.20",
        "tensorflow-datasets>=4.9.9,<4.10",
        # TensorFlow, up to 2.22.1 at least, fails to import with NumPy 2.6: it sets an attribute
        # on np.issubdtype, which is a built-in function there.
        "numpy>=2.0,<2.6",
        "pandas>=2.2.2",
        "pillow>=11.3",
        "protobuf>=5.28.3",
        # Before 1.13, `is_file` is true of a path that does not exist.
        "etils[epath]>=1.13",
        # TFDS imports this without declaring it.
        "importlib_resources>=6",
        "filelock>=3.32",
        "beautifulsoup4>=4.13",
        "google-crc32c>=1.6",
        "simplejpeg>=1.8",
        "deflate>=0.8.1",
        "opencv-python-headless>=4.11.0.86",
        # It has no wheel for Linux on Arm, where Pillow resizes instead.
        "cykooz-resizer>=4.0.1; sys_platform != 'linux' or platform_machine == 'x86_64'",
        "pyyaml>=6.0.1",
        "jinja2>=3.1.2",
        "tifffile>=2024.8.30",
        "pydicom>=3.0.1",
        "h5py>=3.11",
        "pyarrow>=16.1",
        "scikit-learn>=1.5",
        "scipy>=1.13",
        "threadpoolctl>=3.1",
        "tqdm>=4.66",
        "typer>=0.16",
    ],
    extras_require={
        "beam": ["apache-beam>=2.65"],
        # Apart, because it takes 25 MB. Compressed DICOM and most slides need it.
        "codecs": ["imagecodecs>=2024.9.22"],
        "s3": ["s3fs>=2025.3"],
        "tfds-cli": ["apache-beam>=2.65", "mlcroissant"],
        "bench": [
            "datasets",
            "webdataset",
            "torch",
            "psutil",
            "albumentations>=2.0.8",
            "spdl>=0.8",
            "pycocotools>=2.0.8",
            "faster-coco-eval",
            "hotcoco",
            "imagecodecs>=2024.9.22",
            "openslide-python>=1.4",
            "openslide-bin",
        ],
        # Apart, because it takes a gigabyte.
        "bench-dali": ["nvidia-dali-cuda120>=2; sys_platform == 'linux'"],
        "examples": [
            "jax>=0.7",
            "timm>=1.0",
            "torchvision",
            "albumentations>=2.0.8",
            "lightning>=2.6",
            "papermill",
            "ipykernel",
        ],
        "dev": [
            "pytest>=8",
            "pytest-xdist>=3.6",
            "dill",
            "imagecodecs>=2024.9.22",
            "openslide-python>=1.4",
            "openslide-bin",
            "iterative-stratification",
            "pycocotools>=2.0.8",
            "ml_dtypes",
            "jax>=0.7",
            "grain>=0.2",
            "albumentations>=2.0.8",
            "ruff",
            "mypy",
        ],
    },
    entry_points={"console_scripts": ["scd = sartorius_cassava_datasets.cli:main"]},
    classifiers=[
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Programming Language :: Python :: 3.13",
        "Typing :: Typed",
    ],
)
