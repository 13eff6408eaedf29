"""Draw a stratified sample of studies for a person to rate."""

import random
from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import zip_longest
from typing import Any

from qa_node.results import Verdict
from qa_node.runtime.groups import grouped
from qa_node.runtime.identifiers import short_hash

Study = Mapping[str, Any]  # as in results.json
_NEAR_A_LIMIT_SHARE = 0.2  # of the passing studies, by their score. Most missed faults lie among these.


class Stratum(StrEnum):
    """A group of studies from which a part of the sample is drawn."""

    NOT_PASSED = "did not pass"
    NEAR_A_LIMIT = "passed near a limit"
    PASSED = "passed"


def strata_of(studies: Sequence[Study]) -> dict[str, Stratum]:
    """Returns the stratum of each study, by its id."""
    passing = sorted((each for each in studies if each["verdict"] == Verdict.PASS), key=lambda each: -each["score"])
    near = round(_NEAR_A_LIMIT_SHARE * len(passing))
    return {study["id"]: Stratum.NOT_PASSED for study in studies} | {
        study["id"]: Stratum.NEAR_A_LIMIT if rank < near else Stratum.PASSED for rank, study in enumerate(passing)
    }


def draw(studies: Sequence[Study], size: int, seed: int) -> list[str]:
    """Returns the ids of a sample, in random order. Each stratum gives a third, or all that it has.

    With the same studies and `seed`, a larger sample contains a smaller one. If a few studies or verdicts have
    changed, most of the sample stays.
    """
    strata = strata_of(studies)
    queues = [_across_scanners([each for each in studies if strata[each["id"]] is name], seed) for name in Stratum]
    sample = [study for turn in zip_longest(*queues) for study in turn if study][:size]
    random.Random(seed).shuffle(sample)
    return sample


def _across_scanners(studies: Sequence[Study], seed: int) -> list[str]:
    """Returns the ids in a random order. Its beginning has each scanner in proportion, wherever it is cut."""
    shuffled = sorted(studies, key=lambda study: short_hash(f"{seed} {study['id']}"))
    position: dict[str, float] = {}
    for scanner, own in grouped(shuffled, lambda study: (study["site"], study["scanner"])).items():
        offset = random.Random(f"{seed} {scanner}").random()
        position |= {study["id"]: (rank + offset) / len(own) for rank, study in enumerate(own)}
    return sorted(position, key=position.__getitem__)
