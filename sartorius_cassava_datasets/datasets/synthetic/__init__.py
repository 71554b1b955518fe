"""Made-up downloads in Kaggle's layouts, for demos, tests and benchmarks."""

from sartorius_cassava_datasets.datasets.synthetic.synthetic_download import make_download

__all__ = ["make_download"]
