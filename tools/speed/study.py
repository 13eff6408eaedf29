"""A real study of 840 files: duke-001, three more post-contrast phases, and a T2 series of 40 slices."""

import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pydicom
from pydicom.uid import generate_uid

_ROOT = "2.25.7777777777"
_MIDDLE_PIXEL_FROM_END = 448 * 449  # in bytes; the files end with 448 x 448 pixels of 16 bits
_numbers = count(1001)


def samples() -> Path:
    return Path(os.environ["QA_NODE_SAMPLES"])


def write_study(folder: Path) -> Path:
    pre, post = (sorted((samples() / "dce/duke-001" / name).iterdir()) for name in "35")
    series: dict[int, tuple[list[Path], dict[str, object]]] = {3: (pre, {}), 5: (post, {})}
    for number, name in enumerate(("2nd", "3rd", "4th"), 6):
        series[number] = post, {"SeriesDescription": f"ax dyn {name} pass", "AcquisitionTime": f"08{17 + 2 * number}16"}
    slices = sorted(pre, key=lambda path: pydicom.dcmread(path).InstanceNumber)[::4]
    series[2] = (
        slices,
        {"SeriesDescription": "ax t2", "RepetitionTime": 4000, "EchoTime": 80, "AcquisitionTime": "0810"},
    )
    for number, (paths, changes) in series.items():
        (folder / str(number)).mkdir(parents=True)
        for index, path in enumerate(paths):
            dataset = pydicom.dcmread(path)
            for keyword, value in changes.items():
                setattr(dataset, keyword, value)
            dataset.SeriesNumber, dataset.StudyInstanceUID = number, f"{_ROOT}1000"
            dataset.SeriesInstanceUID = generate_uid(entropy_srcs=[str(number)])
            dataset.SOPInstanceUID = f"{_ROOT}1000.{number}.{index}"
            dataset.save_as(folder / f"{number}/{index:03d}.dcm", enforce_file_format=True)
    return folder


def fresh_copy(study: Path, folder: Path, studies: int = 1) -> list[Path]:
    """The same files under new study and instance UIDs, cut into so many studies.

    One pixel of each image is new too, so that nothing can be reused from an earlier copy.
    """
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    roots = [f"{_ROOT}{next(_numbers)}".encode() for _ in range(studies)]
    for index, path in enumerate(sorted(study.rglob("*.dcm"))):
        root = roots[index * studies // 840]
        content = bytearray(path.read_bytes().replace(f"{_ROOT}1000".encode(), root))
        content[-_MIDDLE_PIXEL_FROM_END] = int(root[-2:])
        (folder / f"{index:03d}.dcm").write_bytes(content)
    os.sync()
    return sorted(folder.iterdir())


def dcmtk(name: str) -> str:
    """pynetdicom installs scripts with DCMTK's names beside the interpreter."""
    program = shutil.which(name, path=os.defpath + ":/usr/sbin:/usr/local/bin")
    assert program, f"install {name}"
    return program


def store(files: list[Path], title: str, port: int, senders: int = 1) -> None:
    command = [dcmtk("storescu"), "-R", "--max-pdu", "131072", "-aec", title, "127.0.0.1", str(port)]
    environment, share = os.environ | {"TCP_NODELAY": "1"}, len(files) // senders
    running = [subprocess.Popen(command + files[i * share : (i + 1) * share], env=environment) for i in range(senders)]
    assert not any([process.wait() for process in running])  # noqa: C419
