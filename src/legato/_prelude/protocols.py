"""The object protocols, where a method's result needs looking at before it is the answer."""

from __future__ import annotations

import copyreg
from operator import index
from types import CellType, FunctionType, GenericAlias, UnionType
from typing import Any

from legato._core.intrinsics import (
    DONE,
    bind_special,
    call_special,
    call_unrecorded,
    is_subtype,
    lookup,
    run_class_body,
    type_name,
)
from legato._prelude import BUILTINS, messages

__builtins__ = BUILTINS

_IMMUTABLE_FLAG = 1 << 8
_NEW_OBJECT = vars(copyreg)["__newobj__"]


def bind_and_call(method: Any, instance: Any, /, *args: Any, **keywords: Any) -> Any:
    return bind_special(method, instance)(*args, **keywords)


def get_or_fall_back(getattribute: Any, fallback: Any, instance: Any, name: str) -> Any:
    try:
        return call_special(getattribute, instance, name)
    except AttributeError:
        pass
    return fall_back(fallback, instance, name)


def fall_back(fallback: Any, instance: Any, name: str) -> Any:
    """Calls `__getattr__`. Its error learns what was looked for, as it does from `getattr` itself."""
    try:
        return call_special(fallback, instance, name)
    except AttributeError as error:
        if error.name is None and error.obj is None:
            error.name, error.obj = name, instance
        raise


def get_or_default(instance: Any, name: str, default: Any) -> Any:
    try:
        return getattr(instance, name)
    except AttributeError:
        return default


def has_attribute(instance: Any, name: str) -> bool:
    return get_or_default(instance, name, DONE) is not DONE


def vars_of(instance: Any) -> Any:
    names = getattr(instance, "__dict__", DONE)
    if names is DONE:
        raise TypeError("vars() argument must have __dict__ attribute")
    return names


def _attempt(left: Any, right: Any, method: Any = DONE, swapped: bool = False, *others: Any) -> Any:
    """Tries an operator's methods in turn. Each comes with whether it is the right operand's."""
    if method is DONE:
        return NotImplemented
    result = call_special(method, right, left) if swapped else call_special(method, left, right)
    return _attempt(left, right, *others) if result is NotImplemented else result


def refuse_repeat(sequence: Any, count: Any) -> Any:
    """The operator has its own words for this, which the sequence's method lacks."""
    raise TypeError(f"can't multiply sequence by non-int of type '{type_name(count)}'")


def operate(symbol: str, left: Any, right: Any, *attempts: Any) -> Any:
    result = _attempt(left, right, *attempts)
    if result is NotImplemented:
        raise TypeError(f"unsupported operand type(s) for {symbol}: '{type_name(left)}' and '{type_name(right)}'")
    return result


def compare(symbol: str, left: Any, right: Any, *attempts: Any) -> Any:
    result = _attempt(left, right, *attempts)
    if result is not NotImplemented:
        return result
    if symbol == "==":
        return left is right
    if symbol == "!=":
        return left is not right
    raise TypeError(f"'{symbol}' not supported between instances of '{type_name(left)}' and '{type_name(right)}'")


def object_equal(left: Any, right: Any, /) -> Any:
    return True if left is right else NotImplemented


def object_unequal(left: Any, right: Any, /) -> Any:
    equal = call_special(lookup(type(left), "__eq__"), left, right)
    return equal if equal is NotImplemented else not equal


def object_text(instance: Any, /) -> Any:
    return call_special(lookup(type(instance), "__repr__"), instance)


def object_format(instance: Any, spec: str, /) -> str:
    if spec != "":
        raise TypeError(f"unsupported format string passed to {type_name(instance)}.__format__")
    return str(instance)


def _is_plain_class(kind: type) -> bool:
    """Its instances are a `__dict__` and nothing more."""
    for base in kind.__mro__[:-1]:
        if base is not kind and (base is list or base is dict):
            continue
        names = base.__dict__
        if base.__flags__ & _IMMUTABLE_FLAG or "__slots__" in names or type(names.get("__new__")) is type(len):
            return False
    if kind.__dict__.get("__slotnames__"):
        return False
    return lookup(kind, "__getnewargs__") is DONE and lookup(kind, "__getnewargs_ex__") is DONE


def object_reduce(instance: Any, protocol: int, /) -> Any:
    kind = type(instance)
    if lookup(kind, "__reduce__") is not object.__reduce__:
        return instance.__reduce__()
    if protocol < 2 or kind is object or not _is_plain_class(kind):
        return call_unrecorded(object.__reduce_ex__, instance, protocol)
    state = instance.__getstate__()
    items = iter(instance) if issubclass(kind, list) else None
    return _NEW_OBJECT, (kind,), state, items, iter(instance.items()) if issubclass(kind, dict) else None


def set_reduce(instance: Any, /) -> Any:
    if type(instance) is not set and type(instance) is not frozenset:
        return call_unrecorded(set.__reduce__ if isinstance(instance, set) else frozenset.__reduce__, instance)
    return type(instance), (list(instance),), None


def object_state(instance: Any, /) -> Any:
    if type(instance) is object or not _is_plain_class(type(instance)):
        return call_unrecorded(object.__getstate__, instance)
    return object.__getattribute__(instance, "__dict__") or None


def negate(value: Any) -> bool:
    return not value


def truth_by_method(method: Any, instance: Any) -> Any:
    if method is None:
        return call_unrecorded(bool, instance)
    result = call_special(method, instance)
    if result is not True and result is not False:
        raise TypeError(messages.bad_truth(instance, result))
    return result


def truth_by_length(instance: Any) -> bool:
    return len(instance) > 0


def length_by_method(method: Any, instance: Any) -> int:
    length = index(call_special(method, instance))
    if length < 0:
        raise ValueError("__len__() should return >= 0")
    if length >= 1 << 63:
        raise OverflowError("cannot fit 'int' into an index-sized integer")
    return length


def contains_by_protocol(container: Any, wanted: Any) -> bool:
    kind = type(container)
    method = lookup(kind, "__contains__")
    if method is None:
        raise TypeError(f"'{type_name(container)}' object is not a container")
    if method is not DONE:
        return bool(call_special(method, container, wanted))
    if lookup(kind, "__iter__") is DONE and lookup(kind, "__getitem__") is DONE:
        raise TypeError(messages.not_a_container(container))
    for item in container:  # noqa: SIM110
        if item is wanted or item == wanted:
            return True
    return False


def subscript_class(kind: Any, item: Any) -> Any:
    if kind is type:
        return GenericAlias(kind, item)
    method = getattr(kind, "__class_getitem__", None)
    if method is None:
        raise TypeError(f"type '{kind.__name__}' is not subscriptable")
    return method(item)


def initialize(method: Any, instance: Any, /, *args: Any, **keywords: Any) -> Any:
    result = bind_special(method, instance)(*args, **keywords)
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type_name(result)}'")
    return instance


def construct(kind: Any, /, *args: Any, **keywords: Any) -> Any:
    instance = kind.__new__(kind, *args, **keywords)
    if not is_subtype(type(instance), kind):
        return instance
    return initialize(lookup(type(instance), "__init__"), instance, *args, **keywords)


def _alternatives(classes: Any) -> Any:
    return classes.__args__ if type(classes) is UnionType else classes if is_subtype(type(classes), tuple) else None


def _ask_classes(builtin: Any, hook: str, subject: Any, classes: Any) -> bool:
    alternatives = _alternatives(classes)
    if alternatives is not None:
        for one in tuple.__iter__(alternatives):  # noqa: SIM110
            if builtin(subject, one):
                return True
        return False
    check = lookup(type(classes), hook)
    if check is DONE:
        return bool(call_unrecorded(builtin, subject, classes))
    return bool(call_special(check, classes, subject))


def instance_by_protocol(instance: Any, classes: Any) -> bool:
    return type(instance) is classes or _ask_classes(isinstance, "__instancecheck__", instance, classes)


def subclass_by_protocol(kind: Any, classes: Any) -> bool:
    return _ask_classes(issubclass, "__subclasscheck__", kind, classes)


def type_instancecheck(kind: type, instance: Any, /) -> bool:
    if is_subtype(type(instance), kind):
        return True
    claimed: Any = getattr(instance, "__class__", None)
    return is_subtype(type(claimed), type) and is_subtype(claimed, kind)


def type_subclasscheck(kind: type, other: Any, /) -> bool:
    if is_subtype(type(other), type):
        return is_subtype(other, kind)
    if not isinstance(getattr(other, "__bases__", None), tuple):
        raise TypeError("issubclass() arg 1 must be a class")
    return bool(call_unrecorded(type.__subclasscheck__, kind, other))


def abstract_instance(kind: Any, instance: Any) -> Any:
    claimed = instance.__class__
    return kind.__subclasscheck__(claimed) or (claimed is not type(instance) and kind.__subclasscheck__(type(instance)))


def _real_bases(given: tuple[Any, ...]) -> tuple[Any, ...]:
    bases: list[Any] = []
    changed = False
    for base in given:
        entries = DONE if is_subtype(type(base), type) else getattr(base, "__mro_entries__", DONE)
        if entries is DONE:
            bases.append(base)
            continue
        changed = True
        entries = entries(given)
        if not isinstance(entries, tuple):
            raise TypeError("__mro_entries__ must return a tuple")
        bases.extend(entries)
    return tuple(bases) if changed else given


def _most_derived(metaclass: type, bases: tuple[Any, ...]) -> type:
    for base in bases:
        if is_subtype(type(base), metaclass):
            metaclass = type(base)
        elif not is_subtype(metaclass, type(base)):
            raise TypeError(
                "metaclass conflict: the metaclass of a derived class must be a (non-strict) subclass of the "
                "metaclasses of all its bases"
            )
    return metaclass


def build_class(body: FunctionType, name: str, /, *given: Any, **keywords: Any) -> Any:
    bases = _real_bases(given)
    metaclass = keywords.pop("metaclass", type(bases[0]) if bases else type)
    is_class = is_subtype(type(metaclass), type)
    if is_class:
        metaclass = _most_derived(metaclass, bases)
    prepare = getattr(metaclass, "__prepare__", DONE)
    names = {} if prepare is DONE else prepare(name, bases, **keywords)
    if lookup(type(names), "__getitem__") is DONE:
        maker = metaclass.__name__ if is_class else "<metaclass>"
        raise TypeError(f"{maker}.__prepare__() must return a mapping, not {type_name(names)}")
    cell = run_class_body(body, names)
    if bases is not given:
        names["__orig_bases__"] = given
    made = metaclass(name, bases, names, **keywords)
    if type(cell) is CellType and is_subtype(type(made), type):
        _check_class_cell(cell, name, made)
    return made


def _check_class_cell(cell: CellType, name: str, made: type) -> None:
    try:
        held = cell.cell_contents
    except ValueError:
        held = DONE
    if held is DONE:
        raise RuntimeError(
            f"__class__ not set defining {name!r} as {made!r}. Was __classcell__ propagated to type.__new__?"
        )
    if held is not made:
        raise TypeError(f"__class__ set to {held!r} defining {name!r} as {made!r}")
