"""Across studies: duplicates, leaks, protocol deviations, site shift, the cohort's own normal, and decisions."""
