"""One folder for each competition. Importing its builder registers it."""

from sartorius_cassava_datasets.building.competition import REGISTERED as COMPETITIONS
from sartorius_cassava_datasets.competitions.cassava.builder import CassavaLeafDisease
from sartorius_cassava_datasets.competitions.hubmap.builder import HubmapOrgans
from sartorius_cassava_datasets.competitions.sartorius.builder import SartoriusCells

__all__ = ["COMPETITIONS", "CassavaLeafDisease", "HubmapOrgans", "SartoriusCells"]
