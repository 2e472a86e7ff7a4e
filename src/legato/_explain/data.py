"""A report as JSON."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from legato._explain import digest
from legato._explain.records import Function, Gain
from legato._records import Findings, Segment

VERSION = 1


def _fields(record: Any) -> dict[str, Any]:
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, Segment):
        fields["input_share"] = record.input_share
    if isinstance(record, Gain):
        fields["native_share"] = record.native_share
    if isinstance(record, Function):
        # The report lists these itself, each with the name of its target.
        listed = ("segments", "boundaries", "misses", "loops")
        fields = {name: value for name, value in fields.items() if name not in listed}
        fields["recordings"] = digest.recordings_by_function(record)
    return fields


def render(report: Findings) -> str:
    groups = [
        {
            "reason": group[0].reason,
            "places": len(group),
            "count": digest.crossings(group),
            "seconds": sum(one.seconds for one in group),
        }
        for group in digest.boundary_groups(report.boundaries)
    ]
    return json.dumps({"version": VERSION, **_fields(report), "boundary_groups": groups}, default=_fields, indent=1)
