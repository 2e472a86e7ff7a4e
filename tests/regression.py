"""CPython's regression tests, with each test method run through Legato.

Each module runs in a process of its own, twice over: the first round records and the second replays. A test counts if
it passes without Legato, and passes if it does so in each round in which it passes without.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MODULES = """
augassign binop bool builtin call class compare contains contextlib copy dataclasses decorators defaultdict deque descr
dict dictcomps dictviews dynamic enum enumerate except_star exception_group exception_variations exceptions fstring
funcattrs functools generators genexps global grammar index isinstance iter keywordonlyarg list listcomps metaclass
named_expressions opcodes operator ordered_dict patma positional_only_arg property raise richcmp scope set setcomps
slice sort subclassinit super tuple unary unpack unpack_ex with yield_from
""".split()
SECONDS_PER_MODULE = 300


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def run_module(name, compiled):
    """For each test: the failure of each round or None, and how many segments it recorded."""
    import legato

    module = importlib.import_module(f"test.test_{name}")
    outcomes, methods = {}, {}
    for _ in range(2):
        tests = [test for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module))]
        tests = [test for test in tests if test._testMethodName != "runTest"]
        for test in tests if compiled else ():
            method = methods.setdefault(test.id(), legato.jit(getattr(type(test), test._testMethodName)))
            setattr(test, test._testMethodName, method.__get__(test))
        result = unittest.TestResult()
        names = [test.id() for test in tests]
        unittest.TestSuite(tests).run(result)
        problems = result.errors + result.failures + result.skipped
        failed = {getattr(test, "test_case", test).id(): text for test, text in problems}
        for test in names:
            outcomes.setdefault(test, {"rounds": []})["rounds"].append(failed.get(test))
    for test, method in methods.items():
        counts = legato.stats(method)
        outcomes[test] |= {"interpreted": counts.calls > counts.fallbacks, "replayed": counts.replays > 0}
    return outcomes


def in_process(name, compiled):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outcomes.json")
        command = [sys.executable, Path(__file__).resolve(), name, "--child", path, *["--compiled"] * compiled]
        environment = os.environ | {"LEGATO_RECORD_ALL": "1"}
        try:
            subprocess.run(command, env=environment, cwd=folder, capture_output=True, timeout=SECONDS_PER_MODULE)
        except subprocess.TimeoutExpired:
            return {}
        return json.loads(path.read_text()) if path.exists() else {}


def compare(name):
    """For each test that counts: its name, its failure or None, and whether it was interpreted and replayed."""
    eager, compiled = in_process(name, False), in_process(name, True)
    crashed = {"rounds": ["the process died"] * 2}
    rows = []
    for test, wanted in eager.items():
        if wanted["rounds"][0] is None:
            got = compiled.get(test, crashed)
            failures = [
                text for text, other in zip(got["rounds"], wanted["rounds"], strict=False) if text and not other
            ]
            rows.append((test, next(iter(failures), None), got.get("interpreted", False), got.get("replayed", False)))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES)
    parser.add_argument("-v", action="store_true", help="show each failure in full")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--compiled", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        args.child.write_text(json.dumps(run_module(args.modules[0], args.compiled)))
        return 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = [row for module in pool.map(compare, args.modules) for row in module]
    if not rows:
        parser.error("no test ran: this Python may have been installed without its `test` package")
    for test, failure, *_ in rows:
        if failure:
            print(f"{test}: {failure if args.v else failure.strip().splitlines()[-1][:160]}")
    passed, interpreted, replayed = (
        sum(column) for column in zip(*((not f, i, r) for _, f, i, r in rows), strict=True)
    )
    shares = ", ".join(
        f"{count} {what} ({count / len(rows):.1%})"
        for count, what in ((passed, "pass"), (interpreted, "were interpreted"), (replayed, "were replayed"))
    )
    print(f"Of {len(rows)} tests, {shares}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
