import sqlite3
import sys
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph

from qa_node.cohort.duplicates import CANDIDATE_PRODUCT
from qa_node.cohort.neighbours import similar_pairs
from qa_node.cohort.store import EMBEDDINGS, AuditStore
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.descriptors import EMBEDDING_NORM, embeddings_of
from qa_node.pipeline.study import load_study
from qa_node.simulate.breasts import Build
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.phantom import make_phantom
from tests.support.cohort import resampled_copy
from tests.support.phantoms import COARSE, audit, out_of, phases, read_studies, write_case


def groups(results):
    names = {study["id"]: study["source"].rpartition("/")[2] for study in results["studies"]}
    return [sorted(map(names.get, each)) for each in results["duplicates"]]


def test_a_real_study_rescaled_and_resampled_under_another_id(samples, tmp_path):
    (scan,) = load_study(*read_studies([samples / "dce/duke-001"])).scans
    copies = [resampled_copy(phase.coarsened(1.6)) for phase in (scan.pre, scan.post)]
    write_files(study_datasets(copies, "OTHER"), tmp_path / "in/copy")
    for name in ("dce/duke-001", "dce/hff-13", "scanner-subtraction"):
        (tmp_path / "in" / name.rpartition("/")[2]).symlink_to(samples / name)
    assert groups(audit(tmp_path / "in")) == [["copy", "duke-001"]]


def test_other_formats_and_phases_scaled_one_by_one(tmp_path):
    pre, post = phases(0, 2)
    write_files(study_datasets([pre, post], "A"), tmp_path / "in/dicom")
    write_case(tmp_path / "in/scaled", *(each.with_voxels(each.voxels / each.voxels.std()) for each in (pre, post)))
    write_nifti(pre.with_voxels(post.voxels - pre.voxels + 500), tmp_path / "in/lone.nii")
    assert groups(audit(tmp_path / "in")) == [["dicom", "lone.nii", "scaled"]]


@pytest.mark.slow
def test_patients_of_one_build_and_blank_scans_are_no_duplicates(tmp_path):
    build = Build.random(COARSE.space(np.random.default_rng(0)))
    for seed in range(8):
        phantom = make_phantom(seed, COARSE, build=build)
        write_case(tmp_path / f"in/{seed}", phantom.phase(0), phantom.phase(1))
    for name in ("a", "b"):
        write_nifti(phases()[0].with_voxels(0 * phases()[0].voxels), tmp_path / f"in/{name}.nii")
    assert audit(tmp_path / "in")["duplicates"] == []


def test_a_scan_too_small_for_a_fingerprint_is_known_by_its_number_of_files(tmp_path):
    write_nifti(phases()[0].cropped((slice(0, 6), slice(0, 7), slice(0, 7))), tmp_path / "in/tiny.nii")
    assert audit(tmp_path / "in")["studies"][0]["fingerprint"] == "s6b86b273ff34fce"  # as release 0.1.0 gives


@pytest.mark.usefixtures("one_process")
def test_flipped_and_mirrored_copies(tmp_path):
    for name, axes in {"plain": (), "mirrored": 2, "upside-down": (0, 1)}.items():
        write_case(tmp_path / "in" / name, *(each.with_voxels(np.flip(each.voxels, axes)) for each in phases(0, 2)))
    write_case(tmp_path / "in/other", *phases(1, 2))
    assert groups(audit(tmp_path / "in")) == [["mirrored", "plain", "upside-down"]]


def test_studies_that_are_stored_in_format_2_take_part(tmp_path):
    write_case(tmp_path / "in/old", *phases(0, 2))
    (study,) = audit(tmp_path / "in")["studies"]
    with closing(AuditStore(out_of(tmp_path / "in"))) as store:
        store.keep_array(study["id"], EMBEDDINGS, np.full((2, 256), 1 / 16, np.float32))
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("PRAGMA user_version = 2")
    write_case(tmp_path / "in/new", *map(resampled_copy, phases(0, 2)))
    assert groups(audit(tmp_path / "in")) == [["new", "old"]]


@settings(max_examples=10)
@given(st.integers(0, 99), st.sets(st.integers(1, 3)), st.tuples(*[st.integers(-4, 4)] * 3))
def test_no_flip_or_shift_changes_an_embedding(seed, axes, shift):
    texture = np.random.default_rng(seed).integers(-60, 60, (1, 24, 56, 64), np.int8)
    moved = np.roll(np.flip(texture, tuple(axes)), shift, (1, 2, 3))
    assert np.abs(embeddings_of(texture) - embeddings_of(moved)).max() <= 1


def test_faint_pairs_and_large_sets_of_copies_are_joined_and_nothing_else():
    rng = np.random.default_rng(0)
    scans = np.concatenate([np.zeros(300, int), np.arange(1, 41).repeat(2), np.arange(41, 1661)])
    vectors = rng.standard_normal((1661, 997))[scans]
    vectors[150:] += 0.8 * rng.standard_normal(vectors[150:].shape)  # a cosine of 0.6; the first 150 are identical
    embeddings = (EMBEDDING_NORM * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).clip(-127, 127)
    pairs = np.array(list(similar_pairs(embeddings.astype(np.int8), CANDIDATE_PRODUCT)))
    assert "faiss" not in sys.modules  # it must never share a process with PyTorch
    count, _ = csgraph.connected_components(coo_array((np.ones(len(pairs)), pairs.T), shape=(2000, 2000)))
    assert count == 1661
    assert (scans[pairs[:, 0]] == scans[pairs[:, 1]]).all()
