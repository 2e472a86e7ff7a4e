"""Shows that the fuzzers can fail: plants one fault at a time in a copy of the build, and expects it to be caught.

scripts/plant-faults [NAME...]
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / sys.implementation.cache_tag
PROGRAMS = "-m fuzz.differential numpy --programs 20000 --no-shrink"
REGIONS = "-m fuzz.regions --frameworks numpy --count 20000 --shrinks 0"
THREADS = "-m fuzz.interleavings --programs 20000"


class Fault(NamedTuple):
    file: str
    old: str
    new: str
    fuzzer: str = PROGRAMS


FAULTS = {
    "no guard that two paths still lead to one object": Fault(
        "csrc/record/adopter.cpp", "guards_.test(place.source, Test::kSame, nullptr, origin->place.source);", ""
    ),
    "no guard on a list's length": Fault(
        "csrc/record/heap.cpp", "trace_.guards.test(source, Test::kLength, nullptr, size);", ""
    ),
    "no guard against aliases": Fault(
        "csrc/record/heap.cpp", "trace_.guards.test_distinct(std::move(sources), written);", ""
    ),
    "a skipped effect": Fault(
        "csrc/record/heap.cpp", "add_effect(actions::set_class_attribute, 0, {as_object(type), name, value});", ""
    ),
    "a shortcut that ignores a dict's stamp": Fault("csrc/guard/shortcut.cpp", "word(compat::dict_stamp(from));", ""),
    "a catch-up that runs ops again": Fault(
        "csrc/record/ops.cpp",
        "  if (given.raised)\n",
        "  Py_XDECREF(invoke(call.callee, call.args, call.keywords));\n  PyErr_Clear();\n  if (given.raised)\n",
    ),
    "writes that are held back over an op": Fault(
        "csrc/driver/replayer.cpp", "return !breaks_order(segment);", "return true;", THREADS
    ),
    "reads that are not made again after a switch": Fault(
        "csrc/runtime/monitor.cpp", "is_stale_ = !is_blind_ && !stale_sites.empty();", "stale_sites.clear();", THREADS
    ),
    "a loop that skips a last tile of one row or column": Fault(
        "csrc/cpu/loop.cpp",
        "if (at + step >= size) break;",
        "if (at + step + (step > 1 ? 1 : 0) >= size) break;",
        REGIONS,
    ),
    "a write that is fused with a read of other elements": Fault(
        "csrc/cpu/grouping.cpp",
        "(writes || other.writes) && other.view != view",
        "other.writes && other.view != view",
        REGIONS,
    ),
    "a missed overlap between two arguments": Fault(
        "csrc/lower/specialization.cpp",
        "extent.first < (extent.written ? used_until : written_until)",
        "extent.first < written_until",
        REGIONS,
    ),
    "writes that are not undone when a kernel gives up": Fault(
        "csrc/cpu/run.cpp", "  if (!done) undo();\n", "", REGIONS
    ),
    "a wrong promotion": Fault(
        "src/legato/backends/native/numpy/common.py",
        "name_of(np.promote_types(first, second))",
        "name_of(first if KINDS[first] == KINDS[second] else np.promote_types(first, second))",
        REGIONS,
    ),
}


def planted(fault):
    text = (ROOT / fault.file).read_text()
    assert text.count(fault.old) == 1, f"{fault.file} must hold this once: {fault.old}"
    return text.replace(fault.old, fault.new)


def relink(fault, folder):
    """Compiles the one changed file, and links it with the build's other objects."""
    source, (library,) = folder / Path(fault.file).name, (folder / "legato").glob(f"_core.{BUILD.name}*.so")
    source.write_text(planted(fault))
    commands = subprocess.run(
        ["ninja", "-t", "commands", "_core"], cwd=BUILD, capture_output=True, text=True, check=True
    )
    link = next(part for part in commands.stdout.splitlines()[-1].split("&&") if " -shared " in part)
    link = [word for word in shlex.split(link) if "--dependency-file" not in word]
    link[link.index("-o") + 1] = str(library)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if entry["file"] != str(ROOT / fault.file):
            continue
        words, changed = shlex.split(entry["command"]), tempfile.mkstemp(".o", dir=folder)[1]
        original = words[words.index("-o") + 1]
        words = [{original: changed, entry["file"]: source}.get(word, word) for word in words]
        subprocess.run([*words, "-w"], cwd=BUILD, check=True)
        # An object that comes first keeps its twin in an archive from being linked.
        link = [link[0], changed, *(word for word in link[1:] if word != original)]
    subprocess.run(link, cwd=BUILD, check=True)


def catch(fault):
    """What the fuzzer says of the fault, or None if it passes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "src/legato", folder / "legato")
        if fault.file.startswith("src/"):
            (folder / fault.file.removeprefix("src/")).write_text(planted(fault))
        else:
            relink(fault, folder)
        # With no self-check, so that it is the comparison with eager that catches it.
        environment = {"PYTHONPATH": f"{folder}:{ROOT / 'tests'}", "LEGATO_RECORD_ALL": "1", "LEGATO_VERIFY": "0"}
        command = [sys.executable, *fault.fuzzer.split()]
        run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if run.returncode < 0:
        return f"a crash with signal {-run.returncode}"
    verdict = re.search(r"^.* fails on \w+", run.stdout, re.MULTILINE)
    assert verdict or run.returncode == 0, run.stderr
    return verdict and verdict[0]


def main():
    parser = argparse.ArgumentParser(prog="scripts/plant-faults", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="only faults whose name contains one of these")
    names, missed = parser.parse_args().names, 0
    for name, fault in FAULTS.items():
        if any(part in name for part in names or [""]):
            verdict = catch(fault)
            missed += verdict is None
            print(f"{name}: {verdict or 'NOT CAUGHT'}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
