"""Find a study's dynamic contrast-enhanced (DCE) phases, subtract them, and crop each breast.

`plan.plan_study` chooses the phases from headers and file names. `load.load_scans` then reads their pixels.
"""
