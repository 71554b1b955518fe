"""Prints each of the installed package's dependencies at the lowest version that it declares."""

import importlib.metadata
import re

for requirement in importlib.metadata.requires("sartorius-cassava-datasets"):
    if "extra ==" not in requirement:
        name, floor = re.match(r"([\w-]+)[^;]*?>=([\d.]+)", requirement).groups()
        print(f"{name}=={floor}")
# Later ones need protobuf 6, and do not say so.
print("tensorflow-metadata<1.18")
