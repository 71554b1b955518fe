"""One folder for each competition. Importing its builder registers it."""

from sartorius_cassava_datasets.competitions.cassava.builder import CassavaLeafDisease
from sartorius_cassava_datasets.competitions.hubmap.builder import HubmapOrgans
from sartorius_cassava_datasets.competitions.livecell.builder import Livecell
from sartorius_cassava_datasets.competitions.sartorius.builder import SartoriusCells

COMPETITIONS = {b.name: b.COMPETITION for b in (CassavaLeafDisease, HubmapOrgans, SartoriusCells)}

__all__ = ["COMPETITIONS", "CassavaLeafDisease", "HubmapOrgans", "Livecell", "SartoriusCells"]
