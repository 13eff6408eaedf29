"""The DICOM node: receiver, spool, ledger and outbox. Imports neither Prefect nor PyTorch."""
