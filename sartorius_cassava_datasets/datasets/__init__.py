"""The built-in datasets, a module each. Importing a builder registers it."""

from sartorius_cassava_datasets.datasets.cassava import CassavaLeafDisease
from sartorius_cassava_datasets.datasets.hubmap import HubmapOrgans
from sartorius_cassava_datasets.datasets.livecell import Livecell
from sartorius_cassava_datasets.datasets.sartorius import SartoriusCells

COMPETITIONS = {b.name: b.COMPETITION for b in (CassavaLeafDisease, HubmapOrgans, SartoriusCells)}

__all__ = ["COMPETITIONS", "CassavaLeafDisease", "HubmapOrgans", "Livecell", "SartoriusCells"]
