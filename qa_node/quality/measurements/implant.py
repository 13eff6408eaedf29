"""Find an implant."""

import numpy as np

from qa_node.quality.artefacts import Artefact
from qa_node.quality.measurements.anomaly import artefact_share
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_ML, Tissue


def implant_region(scan: PreparedScan, breast: BreastRegion) -> np.ndarray:
    """Returns, within the breast's box, where the anomaly network sees an implant; without it, the tissue network."""
    if found := breast.anomaly_maps.get(scan.first.name):
        return (found.volume([Artefact.IMPLANT], breast.mask.shape) * breast.region)[breast.box]
    return box_mean(breast.tissue(Tissue.IMPLANT)[breast.box], 5) > 0.5


def implant_volume_ml(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the volume of the implant in view. In the anomaly network's slices, it must show in both phases."""
    if not breast.anomaly_maps:
        return float(implant_region(scan, breast).sum() * VOXEL_ML)
    phases = [phase for phase in (scan.first, scan.post) if phase]
    share = min(artefact_share(breast.anomaly_maps[phase.name], Artefact.IMPLANT) for phase in phases)
    return share * breast.region.sum() * VOXEL_ML if share >= scan.parameters["implant_share"] else 0.0
