"""Made-up measurements of one scanner, with the spread of real patients."""

from datetime import date, timedelta

import numpy as np

from tests.support.review import made_up

# The median, and the standard deviation of the logarithm, in ten real patients from several scanners. Six of them
# have both breasts in view, and so a side ratio. The last four are nearly always 0, or were not among the figures.
SIDE_RATIO_SPREAD = 0.11
SPREADS = {
    "snr": (22, 0.5),
    "breast_to_muscle_ratio": (1.7, 0.36),
    "signal_loss_percent": (0.3, 1.5),
    "unsuppressed_fat_percent": (0.1, 2.5),
    "motion_mm": (0.7, 0.55),
    "blur_mm": (0.35, 0.55),
    "intensity_scale_ratio": (1.011, 0.008),
    "ghost_ratio": (0.0005, 1.0),
    "blood_enhancement_percent": (285, 0.18),
    "anomaly_score": (2, 0.7),
    "fat_change_percent": (0.1, 1.5),
    "wrap_percent": (0.5, 1.5),
    "stripe_strength_percent": (0.1, 1.5),
}


def measurements(rng, left_signal):
    """The left and the right breast's measurements of each study. `left_signal` has a factor for each study."""
    count = len(left_signal)
    ratio = left_signal * np.exp(SIDE_RATIO_SPREAD * rng.standard_normal(count))
    sides = []
    for side_ratio, signal in ((ratio, left_signal), (1 / ratio, 1)):
        values = {name: middle * np.exp(rng.normal(0, spread, count)) for name, (middle, spread) in SPREADS.items()}
        values |= {name: signal * values[name] for name in ("snr", "breast_to_muscle_ratio")}
        values["side_signal_ratio"] = side_ratio
        sides.append([dict(zip(values, row, strict=True)) for row in np.array([*values.values()]).T.tolist()])
    return list(zip(*sides, strict=True))


def day(number):
    return date(2025, 1, 1) + timedelta(int(number))


def scanner_studies(left_signal, *, seed=0, first=0, site="Cork", station="MR1", coil="Breast 16", **details):
    """One passing study a day, for `write_results`."""
    headers = {"Manufacturer": "Acme", "ManufacturerModelName": "Tesla", "StationName": station}
    return [
        made_up(first + n, site, None, both, date=f"{day(n):%Y%m%d}", headers=headers, coil=coil, **details)
        for n, both in enumerate(measurements(np.random.default_rng(seed), np.array(left_signal)))
    ]
