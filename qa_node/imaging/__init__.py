"""DICOM, NIfTI, NRRD and MHA files -> studies, and volumes that carry their geometry."""
