"""Prints the installed package's dependencies, and imagecodecs, at their lowest versions."""

import importlib.metadata
import re

for requirement in importlib.metadata.requires("sartorius-cassava-datasets"):
    if "extra ==" not in requirement or "codecs" in requirement:
        name, floor = re.match(r"([\w-]+)[^;]*?>=([\d.]+)", requirement).groups()
        print(f"{name}=={floor}")
# Later ones need protobuf 6, and do not say so.
print("tensorflow-metadata<1.18")
