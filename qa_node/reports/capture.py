"""The verdict as a Secondary Capture image, for viewers that do not show our Structured Report.

It holds no name or number of the patient.
"""

import io
import textwrap

import numpy as np
from highdicom.sc import SCImage
from PIL import Image, ImageDraw, ImageFont
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from qa_node import __version__
from qa_node.pipeline.pictures import PANEL_PIXELS, PANELS
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.reports.document import SERIES_NUMBER
from qa_node.reports.wording import DISCLAIMER, heading, what_was_seen
from qa_node.results import Assessment, Verdict
from qa_node.taxonomy import RADIOGRAPHER_ADVICE, Code

KEY_MEASUREMENTS = (
    "snr",
    "motion_mm",
    "blood_enhancement_percent",
    "unsuppressed_fat_percent",
    "ghost_ratio",
    "front_margin_mm",
)

_WIDTH = PANEL_PIXELS * len(PANELS)
_MARGIN = 24
_LINE_HEIGHT = 30
_CHARACTERS_PER_LINE = 120
_MAX_FINDINGS = 8
_MAX_LINES_PER_MESSAGE = 3
_COLUMN_STARTS = (_MARGIN, 460, 680)
_GREY, _YELLOW = "#b0b0b0", "#ffe066"
_VERDICT_COLOURS = {Verdict.PASS: "#7ddc8a", Verdict.FLAG: "#ff8a66", Verdict.NOT_ASSESSED: _YELLOW}


class _Page:
    """A black page that is filled from the top down."""

    def __init__(self) -> None:
        self._strips: list[Image.Image] = []

    def write(
        self, *cells: str, colour: str = "white", size: int = 22, starts: tuple[int, ...] = _COLUMN_STARTS
    ) -> None:
        """Adds one line. Each cell begins at the next of `starts`, in pixels from the left."""
        strip = Image.new("RGB", (_WIDTH, round(_LINE_HEIGHT * size / 22)))
        for start, cell in zip(starts, cells, strict=False):
            ImageDraw.Draw(strip).text((start, 0), cell, colour, ImageFont.load_default(size))
        self._strips.append(strip)

    def write_paragraph(self, text: str, colour: str = "white") -> None:
        for line in textwrap.wrap(text, _CHARACTERS_PER_LINE, max_lines=_MAX_LINES_PER_MESSAGE, placeholder=" ..."):
            self.write(line, colour=colour)

    def paste(self, image: Image.Image) -> None:
        strip = Image.new("RGB", (_WIDTH, image.height))
        strip.paste(image)
        self._strips.append(strip)

    def pixels(self) -> np.ndarray:
        """Returns the page, indexed (row, column, colour)."""
        return np.vstack([np.asarray(strip) for strip in self._strips])


def build_capture(report: Dataset, assessment: Assessment, picture: bytes | None = None) -> Dataset:
    """Returns an image of the verdict, the findings, the picture and the key measurements, in the study of `report`.

    `picture` is the study's JPEG from `pictures.picture`, which shows left and right.
    """
    page, verdict = _Page(), assessment.verdict
    page.write()
    page.write(f"Technical QA: {verdict.replace('_', ' ').upper()}", colour=_VERDICT_COLOURS[verdict], size=36)
    page.write(f"This is {DISCLAIMER}. It is about the images, and says nothing about disease.", colour=_GREY)
    _write_findings(page, assessment)
    if picture:
        _draw_picture(page, picture, assessment)
    _write_measurements(page, assessment)
    page.write()
    replaces = " It replaces the earlier report." if "PredecessorDocumentsSequence" in report else ""
    page.write(f"qa-node {__version__}, report {report.InstanceNumber}.{replaces}", colour=_GREY)
    page.write()

    capture = SCImage(
        pixel_array=page.pixels(),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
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
    capture.PatientOrientation = []  # or a viewer would write its own L and R around the whole page
    return capture


def _write_findings(page: _Page, assessment: Assessment) -> None:
    for finding in assessment.findings[:_MAX_FINDINGS]:
        page.write()
        page.write(heading(finding), colour=_VERDICT_COLOURS[assessment.verdict])
        # Messages about files quote file names and series descriptions, which may hold the patient's name.
        if assessment.breasts:
            page.write_paragraph(what_was_seen(finding))
        page.write_paragraph(f"What to do: {RADIOGRAPHER_ADVICE[finding.code]}", _YELLOW)
    if len(assessment.findings) > _MAX_FINDINGS:
        page.write("The Structured Report has more findings.", colour=_GREY)


def _draw_picture(page: _Page, picture: bytes, assessment: Assessment) -> None:
    """The last panel is the heat map. It is shown only for faults with a known cause.

    A learned model may also react to a tumour, and in a patient's chart its heat map would look like cancer detection.
    """
    titles = list(PANELS[:-1])
    if set(assessment.codes) - {Code.PROTOCOL_VIOLATION} and Code.UNEXPLAINED not in assessment.codes:
        titles.append("Place of the technical fault")
    page.write()
    page.write(*titles, colour=_GREY, size=18, starts=tuple(range(_MARGIN, _WIDTH, PANEL_PIXELS)))
    page.paste(Image.open(io.BytesIO(picture)).crop((0, 0, PANEL_PIXELS * len(titles), PANEL_PIXELS)))


def _write_measurements(page: _Page, assessment: Assessment) -> None:
    """Writes the key measurements, and those that caused a finding. The right breast is first, as in the picture."""
    breasts = sorted(assessment.breasts, key=lambda breast: breast.side != "right")
    if not breasts:
        return
    of_findings = [each.measurement for each in assessment.findings if each.measurement in MEASUREMENTS]
    page.write()
    page.write("", *(f"{breast.side or 'one'} breast".capitalize() for breast in breasts), colour=_GREY)
    for name in dict.fromkeys([*KEY_MEASUREMENTS, *of_findings]):
        measurement = MEASUREMENTS[name]
        values = (breast.measurements.get(name) for breast in breasts)
        page.write(measurement.title, *("not measured" if each is None else measurement.text(each) for each in values))
