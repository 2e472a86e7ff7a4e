"""Makes a failing region smaller, one change at a time, for as long as it keeps failing."""

import re

from fuzz.regions_cases import names_in
from fuzz.regions_inputs import Call, Input


def without_step(case, number):
    """Also with each of its operands in the place of its result."""
    step, rest = case.steps[number], case.steps[:number] + case.steps[number + 1 :]
    if step.is_write:
        yield case._replace(steps=rest)
        return
    for name in dict.fromkeys(names_in(step.source)[1:] or [case.inputs[0].name]):
        yield case._replace(
            steps=tuple(other._replace(source=re.sub(rf"\b{step.target}\b", name, other.source)) for other in rest),
            results=tuple(name if result == step.target else result for result in case.results),
        )


def with_size(case, old, new):
    def resized(one):
        return one._replace(shape=tuple(new if size == old else size for size in one.shape))

    return case._replace(inputs=tuple(map(resized, case.inputs)))


def without_item(items, number):
    return items[:number] + items[number + 1 :]


def with_default(items, number, field, kind):
    return (*items[:number], items[number]._replace(**{field: kind._field_defaults[field]}), *items[number + 1 :])


def smaller_cases(case):
    for number in reversed(range(len(case.steps))):
        yield from without_step(case, number)
    for number in range(len(case.results) if len(case.results) > 1 else 0):
        yield case._replace(results=without_item(case.results, number))
    for number in range(1, len(case.calls)):
        yield case._replace(calls=without_item(case.calls, number))
        for field in Call._field_defaults:
            yield case._replace(calls=with_default(case.calls, number, field, Call))
    used = {*names_in(case.source), *(one.shares for one in case.inputs)}
    for number, one in enumerate(case.inputs):
        if one.name not in used and len(case.inputs) > 1:
            yield case._replace(inputs=without_item(case.inputs, number))
        for field in ("shares", "order", "steps", "gap", "offset"):
            yield case._replace(inputs=with_default(case.inputs, number, field, Input))
    for size in sorted({size for one in case.inputs for size in one.shape}, reverse=True):
        for smaller in sorted({1, 2, size // 2, size - 1}):
            if 0 < smaller < size:
                yield with_size(case, size, smaller)


def shrink(case, fails, attempts=300):
    tried = [case]
    while len(tried) < attempts:
        for candidate in smaller_cases(case):
            if candidate not in tried and len(tried) < attempts:
                tried.append(candidate)
                if fails(candidate):
                    case = candidate
                    break
        else:
            break
    return case


def describe(case):
    def brief(item):
        pairs = item._asdict().items()
        return ", ".join(f"{name}={value!r}" for name, value in pairs if item._field_defaults.get(name, ...) != value)

    return "\n".join(
        [
            *(f"  input: {brief(one)}" for one in case.inputs),
            *(f"  {step.source}" for step in case.steps),
            f"  return {', '.join(case.results)}",
            *(f"  call: {brief(call)}" for call in case.calls[1:]),
            f"  options: {case.options}, floating-point errors: {case.errors}",
        ]
    )
