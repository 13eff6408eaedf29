"""`qa-node fit` and `qa-node calibrate`"""

from argparse import Namespace

from qa_node.cli.common import exit_status, show
from qa_node.settings import Settings
from qa_node.workflows.fit import calibrate_model, fit_model


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    if arguments.command == "calibrate":
        fitted = calibrate_model(arguments.paths, arguments.out, settings, decisions_file=arguments.decisions)
    else:
        fitted = fit_model(
            arguments.paths,
            arguments.out,
            settings,
            detectors=arguments.detector,
            size=arguments.size,
            backbone=arguments.backbone,
            seed=arguments.seed,
            keep_odd=arguments.keep_odd,
            decisions_file=arguments.decisions,
        )
    for assessment in fitted.left_out:
        show(f"left out ({', '.join(assessment.codes) or 'processing failed'}): {assessment.source}")
    if fitted.left_out:
        show(f"These are listed in {fitted.left_out_table}")
    if arguments.decisions:
        show(f"Studies left out as rejected: {fitted.rejected}.")
    for remark in fitted.remarks:
        show(remark)
    show(f"The model is in {fitted.folder}; use it with --model.")
    return exit_status(failed=fitted.failed)
