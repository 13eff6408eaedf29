"""Phantoms, and faults to put into phantoms or real scans."""
