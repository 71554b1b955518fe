"""Made-up downloads in Kaggle's layouts, for demos, tests and benchmarks."""

from sartorius_cassava_datasets.synthetic.download import make_download

__all__ = ["make_download"]
