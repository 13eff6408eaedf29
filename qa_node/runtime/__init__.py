"""Processes, threads, logging, files, SQLite and users' tables. Nothing here knows about MRI."""
