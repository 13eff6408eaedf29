"""The acquisition faults that the benchmark reports beside the paper's groups, each with its range of strengths."""

from qa_node.simulate import everyday
from qa_node.simulate.everyday import EverydayFault

ARTEFACTS: dict[str, tuple[EverydayFault, float, float]] = {
    "ghosting": (everyday.ghosting, 0.15, 0.3),
    "wrap_around": (everyday.wrap_around, 0.5, 0.9),
    "spikes": (everyday.spikes, 0.08, 0.2),
    "dead_coil": (everyday.dead_coil, 50, 70),
    "failed_fat_suppression": (everyday.drifting_fat_suppression, 35, 55),
    "metal_void": (everyday.metal_void, 38, 60),
}
