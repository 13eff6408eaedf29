"""The verdict as a picture of text, for viewers that show no Structured Report without coordinates.

It never holds a heat map: in a patient's chart that would look like cancer detection.
"""

import textwrap

import numpy as np
from highdicom.sc import SCImage
from PIL import Image, ImageDraw, ImageFont
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from qa_node import __version__
from qa_node.reports.document import SERIES_NUMBER
from qa_node.reports.sr import DISCLAIMER
from qa_node.results import Assessment


def build_capture(report: Dataset, assessment: Assessment) -> Dataset:
    """Returns a Secondary Capture image of the verdict and the findings, in the same study as `report`."""
    lines = [
        f"Technical QA: {assessment.verdict.replace('_', ' ').upper()}",
        "",
        f"This is {DISCLAIMER}.",
        "It is about the images, and says nothing about disease.",
        "",
    ]
    for finding in assessment.findings:
        lines += [f"{finding.code} ({finding.side or 'whole study'})", *textwrap.wrap(finding.message, 62)[:6], ""]
    lines.append(f"qa-node {__version__}, report {report.InstanceNumber}")
    image = Image.new("L", (768, max(512, 30 * len(lines) + 60)))
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text(
            (32, 28 + 30 * row), line, fill=255, font=ImageFont.load_default(34 if row == 0 else 22)
        )
    capture = SCImage(
        pixel_array=np.asarray(image),
        photometric_interpretation="MONOCHROME2",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=report.StudyInstanceUID,
        series_instance_uid=generate_uid(prefix=None),
        series_number=SERIES_NUMBER + 1,
        sop_instance_uid=generate_uid(prefix=None),
        instance_number=report.InstanceNumber,
        manufacturer="qa-node",
        series_description=report.SeriesDescription,
        specific_character_set=report.SpecificCharacterSet,
    )
    capture.copy_patient_and_study_information(report)
    capture.Laterality, capture.BurnedInAnnotation = "", "NO"
    return capture
