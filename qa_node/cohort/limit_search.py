"""Look for major limits that fit a site's ratings better, and test that search by cross-validation."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qa_node.cohort.sampling import Study
from qa_node.quality.profile import Limit, Profile
from qa_node.results import Verdict

_FOLDS = 5
_MAX_CHANGES = 3
_MIN_CORRECTED = 3  # rated studies, beyond those whose verdict a change makes wrong. Fewer may be chance.


class Suggestion(NamedTuple):
    """New major limits by measurement, and the weighted sensitivity and specificity now and with them."""

    limits: dict[str, float]
    now: dict[str, float]
    cross_validated: dict[str, float]

    def as_profile(self, profile: Profile, extends: str) -> str:
        """Returns a TOML file that changes these limits of `profile`, whose name or path is `extends`."""
        lines = ["# Suggested by `qa-node validate`.", f"extends = {json.dumps(extends, ensure_ascii=False)}"]
        for name, major in self.limits.items():
            old = profile.limits[name]
            lines += ["", f"[limits.{name}]", f"major = {major}"]
            if old.minor is not None and _sign(old) * old.minor >= _sign(old) * major:
                lines.append("minor = false")
            lines.append(f'reason = "Fitted to ratings at this site. The limit was {old.major:g}."')
        return "\n".join(lines) + "\n"


class _Rated(NamedTuple):
    """One row for each rated study. The sign of `values` (study, measurement) is such that higher is worse."""

    values: np.ndarray
    held_anyway: np.ndarray  # for a reason that no limit changes
    is_faulty: np.ndarray
    weights: np.ndarray

    def rows(self, chosen: np.ndarray) -> "_Rated":
        return _Rated(*(column[chosen] for column in self))

    def held(self, limits: np.ndarray) -> np.ndarray:
        return self.held_anyway | (self.values >= limits).any(axis=1)

    def rates(self, held: np.ndarray) -> np.ndarray:
        """Returns the sensitivity and the specificity."""
        faulty, sound = self.weights * self.is_faulty, self.weights * ~self.is_faulty
        return np.array([held @ faulty / faulty.sum(), ~held @ sound / sound.sum()])

    @property
    def effects(self) -> np.ndarray:
        """What holding each study adds to the number of right verdicts, and to Youden's index: (study, 2)."""
        totals = np.where(self.is_faulty, self.weights @ self.is_faulty, -self.weights @ ~self.is_faulty)
        return np.column_stack([np.sign(totals), self.weights / totals])


def _gain(effects: np.ndarray) -> np.ndarray:
    """Takes sums of `effects`. Returns the rise of Youden's index, or 0 where too few verdicts are corrected."""
    corrected, rise = effects.T
    return np.where(corrected >= _MIN_CORRECTED, rise, 0)


def suggest_limits(
    studies: Sequence[Study], is_faulty: Sequence[bool], weights: Sequence[float], profile: Profile
) -> Suggestion | None:
    """Returns other limits if they do better on studies that their search has not seen, and otherwise None."""
    from sklearn.model_selection import StratifiedKFold

    if not _FOLDS <= sum(is_faulty) <= len(studies) - _FOLDS:
        return None
    limits = {name: limit for name, limit in profile.limits.items() if limit.major is not None}
    signs = np.array([_sign(limit) for limit in limits.values()])
    typical, present = signs * np.array([(limit.typical, limit.major) for limit in limits.values()], float).T
    rated = _Rated(
        np.array([[_worst(study, name, _sign(limit)) for name, limit in limits.items()] for study in studies]),
        np.array([_is_held_anyway(study, limits) for study in studies]),
        np.array(is_faulty),
        np.array(weights),
    )
    held_now, held_out = rated.held(present), np.zeros(len(studies), bool)
    for train, test in StratifiedKFold(_FOLDS, shuffle=True, random_state=0).split(rated.values, rated.is_faulty):
        held_out[test] = rated.rows(test).held(_search(rated.rows(train), present, typical))
    found = _search(rated, present, typical)
    changed = {name: float(signs[n] * found[n]) for n, name in enumerate(limits) if found[n] != present[n]}
    if not changed or _gain(held_out @ rated.effects - held_now @ rated.effects) <= 0:
        return None
    now, cross_validated = (
        dict(zip(("sensitivity", "specificity"), rated.rates(held).round(4).tolist(), strict=True))
        for held in (held_now, held_out)
    )
    return Suggestion(changed, now, cross_validated)


def _search(rated: _Rated, limits: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Changes one limit after the other, each time the one that gains most. Of equal ones, the smallest change wins."""
    effects = rated.effects
    for _ in range(_MAX_CHANGES):
        before, best_gain, best = rated.held(limits) @ effects, 0.0, limits
        for column, values in enumerate(rated.values.T):
            candidates = _candidates(values, limits[column], typical[column])
            held = rated.held(np.where(np.arange(len(limits)) == column, np.inf, limits))  # by the other limits
            # A limit holds the studies with the highest values, so one running sum gives the effect of each candidate.
            order = np.argsort(-values)
            running = np.cumsum(np.vstack([(0, 0), (effects * ~held[:, None])[order]]), axis=0)
            gains = _gain(running[np.searchsorted(-values[order], -candidates, "right")] + held @ effects - before)
            if gains.max(initial=0) > best_gain:
                best_gain, best = gains.max(), limits.copy()
                best[column] = candidates[gains.argmax()]
        limits = best
    return limits


def _candidates(values: np.ndarray, limit: float, typical: float) -> np.ndarray:
    """Returns the points between the values and one just beyond the worst, those nearest to `limit` first."""
    known = np.unique(values[values > typical])
    known = np.append(known, known[-1:] + 0.2 * (limit - typical))
    middles = np.array([float(f"{middle:.3g}") for middle in (known[1:] + known[:-1]) / 2])
    middles = middles[middles > typical]
    return middles[np.abs(middles - limit).argsort()]


def _sign(limit: Limit) -> int:
    return 1 if limit.higher_is_worse else -1


def _worst(study: Study, name: str, sign: int) -> float:
    values = (breast["measurements"].get(name) for breast in study["breasts"])
    return max((sign * value for value in values if value is not None), default=-np.inf)


def _is_held_anyway(study: Study, limits: Mapping[str, Any]) -> bool:
    has_other_finding = any(finding.get("measurement") not in limits for finding in study["findings"])
    return has_other_finding or study["verdict"] == Verdict.NOT_ASSESSED
