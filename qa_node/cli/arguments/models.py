"""The commands that make a learned model."""

from qa_node.cli.arguments.common import (
    DASK_SCHEDULER,
    DEVICE,
    FALSE_ALARM_RATE,
    MODEL_FLAGS,
    PROFILE,
    Commands,
    add_command,
    add_decisions,
    add_out,
    add_paths,
    add_recipe_flags,
)


def add_commands(commands: Commands) -> None:
    """Adds `fit` and `calibrate`."""
    summary = "learn and calibrate a model from your scans"
    fit = add_command(commands, "fit", summary, [PROFILE, DEVICE, FALSE_ALARM_RATE, DASK_SCHEDULER])
    add_paths(fit)
    add_out(fit, "the model's folder")
    fit.add_argument("--seed", type=int, default=0)
    fit.add_argument("--keep-odd", action="store_true", help="also learn from scans that pass but look unlike the rest")
    add_decisions(fit)
    add_recipe_flags(fit)

    summary = "adapt a model to a new site, from about ten normal studies"
    calibrate = add_command(commands, "calibrate", summary, [PROFILE, *MODEL_FLAGS], module="fit")
    add_paths(calibrate)
    add_out(calibrate, "the adapted model's folder")
    add_decisions(calibrate)
