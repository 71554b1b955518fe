"""`python -m sartorius_cassava_datasets` is `scd`."""

from sartorius_cassava_datasets.cli import main

if __name__ == "__main__":
    main()
