"""Read and validate Structured Reports with independent tools."""

import subprocess


def assert_valid(path, program, kind="ComprehensiveSR"):
    verified = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace")
    assert kind in verified.stderr
    assert [line for line in verified.stderr.splitlines() if line.startswith("Error")] == []
    if kind != "ComprehensiveSR":
        return None
    dumped = subprocess.run(
        [program("dsrdump"), "+Pl", path], capture_output=True, text=True, errors="replace", check=True
    )
    return dumped.stdout


def groups(report):
    """{tracking identifier: {concept meaning: [values]}}"""
    found = {}
    for group in report.ContentSequence[-1].ContentSequence:
        items = {}
        for item in group.ContentSequence:
            for each in [item, *item.get("ContentSequence", [])]:
                items.setdefault(each.ConceptNameCodeSequence[0].CodeMeaning, []).append(_value(each))
        found[items["Tracking Identifier"][0]] = items
    return found


def _value(item):
    if item.ValueType == "CODE":
        return item.ConceptCodeSequence[0].CodeMeaning
    return float(item.MeasuredValueSequence[0].NumericValue) if item.ValueType == "NUM" else item.get("TextValue")
