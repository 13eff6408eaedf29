"""Learned detectors. They take breast crops as arrays, and know nothing of DICOM."""
