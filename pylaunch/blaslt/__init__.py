"""NVIDIA's matmul, cuBLASLt, with its algorithms open to inspection, configuration and tuning.

The library is opened when the first ``Matmul`` is planned.
"""

from pylaunch.blaslt import _tables
from pylaunch.blaslt._algorithm import Algorithm
from pylaunch.blaslt._matmul import Matmul

__all__ = ["CLUSTER_SHAPES", "STAGES", "TILES", "Algorithm", "Matmul"]

TILES = tuple(_tables.TILES.values())
"""The valid values of ``algorithm.config.tile_id``."""
STAGES = tuple(_tables.STAGES.values())
"""The valid values of ``algorithm.config.stages_id``."""
CLUSTER_SHAPES = tuple(_tables.CLUSTER_SHAPES.values())
"""The valid values of ``algorithm.config.cluster_shape_id``."""
