"""Technical quality of a scan: find the anatomy, measure, and compare with the limits of a profile."""
