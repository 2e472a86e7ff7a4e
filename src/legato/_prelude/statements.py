"""What opcodes do beyond a plain call: variables, unpacking, raising, `with`, imports and patterns."""

from __future__ import annotations

from sys import modules
from types import FunctionType, ModuleType
from typing import Any

from legato._core.intrinsics import (
    DONE,
    advance,
    bind_special,
    handled,
    is_subtype,
    load_cell,
    load_global,
    lookup,
    type_name,
)
from legato._prelude import BUILTINS, messages
from legato._prelude.messages import describe_function

__builtins__ = BUILTINS

_SEQUENCE_FLAG, _MAPPING_FLAG, _MATCH_SELF_FLAG = 1 << 5, 1 << 6, 1 << 22


def store_global(value: Any, function: FunctionType, name: str) -> None:
    dict.__setitem__(function.__globals__, name, value)


def delete_global(function: FunctionType, name: str) -> None:
    if dict.pop(function.__globals__, name, DONE) is DONE:
        raise NameError(f"name '{name}' is not defined", name=name)


def _item_or_done(names: Any, name: str) -> Any:
    if type(names) is dict:
        return names.get(name, DONE)
    try:
        return names[name]
    except KeyError:
        return DONE


def load_name(names: Any, function: FunctionType, name: str) -> Any:
    value = _item_or_done(names, name)
    return load_global(function, name) if value is DONE else value


def load_name_or_cell(names: Any, cell: Any, name: str) -> Any:
    value = _item_or_done(names, name)
    return load_cell(cell, name, True) if value is DONE else value


def delete_name(names: Any, name: str) -> None:
    try:
        del names[name]
        return
    except Exception:
        pass
    raise NameError(f"name '{name}' is not defined", name=name)


def set_up_annotations(names: Any) -> None:
    if _item_or_done(names, "__annotations__") is DONE:
        names["__annotations__"] = {}


def is_iterable(value: Any) -> bool:
    kind = type(value)
    return lookup(kind, "__iter__") is not DONE or lookup(kind, "__getitem__") is not DONE


def _iterator_to_unpack(value: Any) -> Any:
    if not is_iterable(value):
        raise TypeError(f"cannot unpack non-iterable {type_name(value)} object")
    return iter(value)


def _take(iterator: Any, count: int, expected: str) -> list[Any]:
    items: list[Any] = []
    while len(items) < count:
        item = advance(iterator)
        if item is DONE:
            raise ValueError(f"not enough values to unpack (expected {expected}, got {len(items)})")
        items.append(item)
    return items


def unpack(value: Any, count: int) -> tuple[Any, ...]:
    method = lookup(type(value), "__iter__")
    if (method is list.__iter__ or method is tuple.__iter__) and len(items := tuple(value)) == count:
        return items
    iterator = _iterator_to_unpack(value)
    taken = _take(iterator, count, f"{count}")
    if advance(iterator) is not DONE:
        raise ValueError(messages.too_many_values(value, count))
    return tuple(taken)


def unpack_starred(value: Any, before: int, after: int) -> tuple[Any, ...]:
    iterator = _iterator_to_unpack(value)
    first = _take(iterator, before, f"at least {before + after}")
    rest = list(iterator)
    middle = len(rest) - after
    if middle < 0:
        raise ValueError(f"not enough values to unpack (expected at least {before + after}, got {before + len(rest)})")
    return (*first, rest[:middle], *rest[middle:])


def extend_starred(items: list[Any], more: Any) -> None:
    if type(more) is not tuple and not is_iterable(more):
        raise TypeError(messages.bad_star(more))
    items.extend(more)


def update_starred(items: dict[Any, Any], more: Any) -> None:
    if type(more) is not dict and not hasattr(more, "keys"):
        raise TypeError(messages.not_a_mapping(more))
    items.update(more)


def merge_keywords(more: Any, keywords: dict[str, Any], function: Any) -> None:
    if type(more) is dict and not keywords:
        keywords.update(more)
        return
    if type(more) is not dict and not hasattr(more, "keys"):
        raise TypeError(messages.bad_double_star_argument(function, more))
    plain = lookup(type(more), "__iter__") is dict.__iter__
    for key in list(dict.keys(more) if plain else more.keys()):
        if key in keywords:
            raise TypeError(f"{describe_function(function)} got multiple values for keyword argument '{key}'")
        keywords[key] = dict.__getitem__(more, key) if plain else more[key]


def apply_iterable(function: Any, args: Any, keywords: Any = None) -> Any:
    if not is_iterable(args):
        raise TypeError(messages.bad_star_argument(function, args))
    return function(*tuple(args)) if keywords is None else function(*tuple(args), **keywords)


def _is_exception_class(value: Any) -> bool:
    return is_subtype(type(value), type) and is_subtype(value, BaseException)


def _as_exception(value: Any, complaint: str) -> Any:
    if is_subtype(type(value), BaseException):
        return value
    if not _is_exception_class(value):
        raise TypeError(f"{complaint} must derive from BaseException")
    made = value()
    if not is_subtype(type(made), BaseException):
        raise TypeError(f"calling {value!r} should have returned an instance of BaseException, not {type(made)!r}")
    return made


def prepare_raise(exception: Any, cause: Any = DONE) -> Any:
    exception = _as_exception(exception, "exceptions")
    if cause is not DONE:
        set_cause = lookup(BaseException, "__cause__").__set__
        set_cause(exception, None if cause is None else _as_exception(cause, "exception causes"))
    return exception


def exception_to_reraise() -> BaseException:
    exception = handled()
    if exception is None:
        raise RuntimeError("No active exception to reraise")
    return exception


def exception_info() -> tuple[Any, Any, Any]:
    exception = handled()
    return (None, None, None) if exception is None else (type(exception), exception, exception.__traceback__)


def split_group(exception: Any, wanted: Any) -> tuple[Any, Any]:
    """For `except*`: what matches, and the rest."""
    kinds = wanted if isinstance(wanted, tuple) else (wanted,)
    for kind in kinds:
        if not _is_exception_class(kind):
            raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    for kind in kinds:
        if issubclass(kind, BaseExceptionGroup):
            raise TypeError("catching ExceptionGroups with except* is not allowed. Use except instead.")
    is_group = isinstance(exception, BaseExceptionGroup)
    for kind in kinds:
        if is_subtype(type(exception), kind):
            return (exception if is_group else BaseExceptionGroup("", (exception,))), None
    if not is_group:
        return None, exception
    match, rest = exception.split(wanted)
    return match, (exception if match is None else rest)


def _add_leaves(exception: Any, leaves: list[Any]) -> None:
    if isinstance(exception, BaseExceptionGroup):
        for inner in exception.exceptions:
            _add_leaves(inner, leaves)
    else:
        leaves.append(exception)


def merge_groups(original: Any, outcomes: list[Any]) -> Any:
    """After the last `except*`: one exception from all that the clauses raised, raised again or left unhandled."""
    if not outcomes:
        return None
    if not isinstance(original, BaseExceptionGroup):
        return outcomes[0]
    raised: list[Any] = []
    leaves: list[Any] = []
    for outcome in outcomes:
        if outcome is None:
            continue
        if (
            outcome.__traceback__ is original.__traceback__
            and outcome.__cause__ is original.__cause__
            and outcome.__context__ is original.__context__
        ):
            _add_leaves(outcome, leaves)
        else:
            raised.append(outcome)
    kept = {id(leaf) for leaf in leaves}
    rest = BaseExceptionGroup.subgroup(original, lambda leaf: id(leaf) in kept)
    if not raised:
        return rest
    if rest is not None:
        raised.append(rest)
    return BaseExceptionGroup("", raised) if len(raised) > 1 else raised[0]


def context_method(manager: Any, name: str) -> Any:
    method = lookup(type(manager), name)
    if method is DONE:
        raise TypeError(messages.not_a_context_manager(manager, name))
    return bind_special(method, manager)


def context_methods(manager: Any) -> tuple[Any, Any]:
    return context_method(manager, "__enter__"), context_method(manager, "__exit__")


def exit_with_exception(leave: Any, exception: BaseException) -> Any:
    return leave(type(exception), exception, exception.__traceback__)


def _loaded(name: str) -> Any:
    """The module, if importing it would do nothing."""
    module = modules.get(name)
    if module is None or getattr(getattr(module, "__spec__", None), "_initializing", False):
        return None
    return module


def _find_loaded(name: str, package: Any, wanted: Any, level: int) -> Any:
    if level > 0:
        if type(package) is not str or package.count(".") < level - 1 or not package:
            return None
        base = package.rsplit(".", level - 1)[0]
        name = f"{base}.{name}" if name else base
    module = _loaded(name)
    if module is None or not wanted:
        return None if module is None or level > 0 else _loaded(name.partition(".")[0])
    if type(module) is not ModuleType or "__path__" in module.__dict__:
        for item in wanted:
            if item == "*" or not hasattr(module, item):
                return None
    return module


def import_name(level: int, wanted: Any, function: Any, name: str) -> Any:
    names = function.__globals__
    importer = function.__builtins__.get("__import__", DONE)
    if importer is DONE:
        raise ImportError("__import__ not found")
    if importer is _REAL_IMPORT:
        module = _find_loaded(name, names.get("__package__") if level > 0 else None, wanted, level)
        if module is not None:
            return module
    return importer(name, names, None, wanted, level)


_REAL_IMPORT = __import__


def import_from(module: Any, name: str) -> Any:
    value = getattr(module, name, DONE)
    package = getattr(module, "__name__", None) if value is DONE else None
    if isinstance(package, str):
        value = modules.get(f"{package}.{name}", DONE)
    if value is not DONE:
        return value
    path = getattr(module, "__file__", None)
    shown = repr(package if isinstance(package, str) else "<unknown module name>")
    if not isinstance(path, str):
        raise ImportError(f"cannot import name {name!r} from {shown} (unknown location)", name=package)
    if getattr(getattr(module, "__spec__", None), "_initializing", False):
        shown = f"partially initialized module {shown} (most likely due to a circular import)"
    raise ImportError(f"cannot import name {name!r} from {shown} ({path})", name=package, path=path)


def matches_sequence(subject: Any) -> bool:
    return type(subject).__flags__ & _SEQUENCE_FLAG != 0


def matches_mapping(subject: Any) -> bool:
    return type(subject).__flags__ & _MAPPING_FLAG != 0


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    seen = set()
    values = []
    absent = object()
    for key in keys:
        if key in seen:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        seen.add(key)
        value = subject.get(key, absent)
        if value is absent:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: Any, kind: Any, keywords: tuple[str, ...], count: int) -> tuple[Any, ...] | None:
    if not isinstance(kind, type):
        raise TypeError(messages.NOT_A_CLASS_PATTERN)
    if not isinstance(subject, kind):
        return None
    values = []
    names: Any = ()
    if count:
        names = getattr(kind, "__match_args__", DONE)
        matches_self = names is DONE and kind.__flags__ & _MATCH_SELF_FLAG != 0
        if names is DONE:
            names = ()
        elif type(names) is not tuple:
            raise TypeError(f"{kind.__name__}.__match_args__ must be a tuple (got {type_name(names)})")
        allowed = 1 if matches_self else len(names)
        if allowed < count:
            plural = "" if allowed == 1 else "s"
            raise TypeError(f"{kind.__name__}() accepts {allowed} positional sub-pattern{plural} ({count} given)")
        if matches_self:
            values.append(subject)
    seen = set()
    for name in names[:count] + keywords:
        if type(name) is not str:
            raise TypeError(f"__match_args__ elements must be strings (got {type_name(name)})")
        if name in seen:
            raise TypeError(f"{kind.__name__}() got multiple sub-patterns for attribute {name!r}")
        seen.add(name)
        value = getattr(subject, name, DONE)
        if value is DONE:
            return None
        values.append(value)
    return tuple(values)
