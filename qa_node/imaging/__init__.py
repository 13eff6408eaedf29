"""Read DICOM, NIfTI, NRRD and MHA files: find the studies, and load volumes that carry their geometry."""
