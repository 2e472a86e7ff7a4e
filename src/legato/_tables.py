"""What the recorder knows about CPython's own callables. Anything that is not here is a boundary.

A callable has one of three things:

- an *emulator*, by name: C++ that follows the call (see `csrc/record/emulators.h`);
- a *substitute*: a function of the prelude that is inlined in its place;
- a *row*: it is pure, or changes only its first argument, and the row says how deep it reads each argument.

A row is one letter for each argument, the last letter standing for any further ones. A leading `!` says that the
first argument is changed, and a letter after `|` is that of the keyword arguments (by default `v`).

    p  passed along, and not looked at
    b  likewise, but it must have been built in this segment
    v  a value: plain data, all the way down
    n  as `v`, but only computed with or ordered, and never printed
    e  compared with `==`: plain data, or objects that go by identity
    k  a key: as `e`, and hashed
    s  iterated over, one level deep; any iterable but a builtin container is first drained into a list
    c  as `s` for a builtin container; anything else is only refused by its type
    K  as `s`, and each item is a key
    j  as `v`, after draining
    m  a dict, or a list of pairs

A row may come with a fallback, which is inlined where an argument is more than its letter allows.
"""

from __future__ import annotations

import _abc  # type: ignore[import-not-found]
import _collections  # type: ignore[import-not-found]
import abc
import bisect
import builtins
import contextvars
import copy
import functools
import math
import operator
import os
import random
import re
import sys
import threading
import types
import warnings
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

from legato import _core, _marks, frameworks
from legato._core import intrinsics
from legato._prelude import iterators, itertools, library, newer_syntax, protocols, statements, tensors

Row = str | tuple[str, Any]

_ARITHMETIC = {
    "add": "+", "sub": "-", "mul": "*", "matmul": "@", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
_COMPARISONS = {"lt": ("<", "gt"), "le": ("<=", "ge"), "eq": ("==", "eq"), "ne": ("!=", "ne"), "gt": (">", "lt")}
_COMPARISONS["ge"] = (">=", "le")
_ONE_SIDED = ("neg", "pos", "invert", "abs", "getitem", "setitem", "delitem")
_ORDER = "__lt__ __le__ __gt__ __ge__"
_LRU_CACHE = type(functools.lru_cache(len))
_TUPLE_GETTER = _collections._tuplegetter
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_ASKED_BY_EMULATORS = {"__getattribute__", "__setattr__", "__delattr__", "__reduce__", "__reduce_ex__", "__sizeof__"}


def _each(owner: Any, names: str, what: Any) -> dict[Any, Any]:
    """`what` for each of these attributes that this Python has."""
    return {getattr(owner, name): what for name in names.split() if hasattr(owner, name)}


def _own_methods(kind: type) -> Iterator[Any]:
    return (one for name, one in vars(kind).items() if isinstance(one, _C_METHODS) and name not in _ASKED_BY_EMULATORS)


def _operators() -> dict[Any, tuple[str, ...]]:
    """Each operator's symbol, method, reflected method and in-place method."""
    table: dict[Any, tuple[str, ...]] = {abs: ("", "__abs__"), divmod: ("divmod()", "__divmod__", "__rdivmod__")}
    for name, symbol in _ARITHMETIC.items():
        methods = f"__{name}__", f"__r{name}__"
        table[getattr(operator, f"__{name}__")] = ("** or pow()" if name == "pow" else symbol, *methods)
        table[getattr(operator, f"i{name}")] = (f"{symbol}=", *methods, f"__i{name}__")
    for name, (symbol, mirror) in _COMPARISONS.items():
        table[getattr(operator, name)] = (symbol, f"__{name}__", f"__{mirror}__")
    for name in _ONE_SIDED:
        table[getattr(operator, name)] = ("", f"__{name}__")
    return {function: tuple(map(sys.intern, row)) for function, row in table.items()}


def _emulators(operators: dict[Any, tuple[str, ...]]) -> dict[Any, str]:
    owner: Any
    emulators = {function: "one_sided" if len(row) == 2 else "binary" for function, row in operators.items()}
    emulators |= _each(operator, " ".join(_COMPARISONS), "comparison")
    same_name = (
        "advance apply bind_special bump call_special closure_of dict_of exception_matches graph_break handled "
        "is_subtype iterator_field load_cell load_global lookup make_function make_iterator resume run_class_body "
        "set_function_part set_iterator_field store_cell"
    )
    emulators |= {getattr(intrinsics, name): name for name in same_name.split()}
    emulators |= {
        getattr(builtins, name): name for name in ("getattr", "hasattr", "setattr", "delattr", "globals", "next")
    }
    emulators |= _each(intrinsics, "held_by reduced", "read_through") | _each(intrinsics, "throw reraise", "raise")
    emulators |= _each(intrinsics, "is_finished returned_by", "inspect_generator")
    emulators |= _each(builtins, "zip enumerate map filter", "combine") | _each(builtins, "locals vars", "locals")
    emulators |= _each(_abc, "_abc_instancecheck _abc_subclasscheck", "ask_abstract_class")
    emulators |= {
        intrinsics.call_apart: "apart",
        intrinsics.call_disabled: "disabled",
        intrinsics.call_leaf: "leaf",
        intrinsics.call_opaque: "opaque",
        intrinsics.call_unrecorded: "unrecorded",
        bool: "truth",
        operator.truth: "truth",
        operator.not_: "negation",
        operator.contains: "contains",
        operator.is_: "is",
        operator.is_not: "is_not",
        len: "length",
        iter: "iterate",
        reversed: "reverse",
        id: "address",
        object.__hash__: "address",
        type: "type_of",
        super: "make_super",
        callable: "is_callable",
        isinstance: "is_instance",
        issubclass: "is_subclass",
        object.__new__: "allocate",
        type.__call__: "call_class",
        sys.exception: "handled",
        builtins.__import__: "set_up",
        warnings.warn: "warn",
        weakref.ref: "refer_weakly",
        weakref.ref.__call__: "dereference",
        _LRU_CACHE.__call__: "call_lru_cache",
        contextvars.ContextVar.get: "context_get",
        contextvars.ContextVar.set: "context_set",
        contextvars.ContextVar.reset: "context_reset",
        list.__getitem__: "list_getitem",
        list.__setitem__: "list_setitem",
        tuple.__getitem__: "tuple_getitem",
        dict.__getitem__: "dict_getitem",
        dict.get: "dict_get",
        dict.__contains__: "dict_contains",
        set.__contains__: "set_contains",
        frozenset.__contains__: "set_contains",
    }
    for kind in (dict, OrderedDict):
        emulators |= {kind.__setitem__: "dict_setitem", kind.__delitem__: "dict_delitem", kind.pop: "dict_pop"}
    if sys.version_info >= (3, 15):
        frozen = builtins.frozendict
        emulators |= {frozen.__getitem__: "dict_getitem", frozen.get: "dict_get", frozen.__contains__: "dict_contains"}
    iterator_types: list[Any] = [*iterators.SIMPLE_ITERATORS, *iterators.ITERATOR_STEPS]
    emulators |= {kind.__next__: "next_in_c" for kind in iterator_types}
    for sized in (list, dict, set, frozenset, deque):
        emulators[sized.__len__] = "container_length"
    for callee in (types.FunctionType, types.MethodType, types.BuiltinFunctionType):
        emulators[vars(callee)["__call__"]] = "call_first"
    for owner in (object, type, super, types.ModuleType, types.MethodType, types.UnionType, threading.local):
        emulators[vars(owner)["__getattribute__"]] = "getattribute"
    for owner in (object, type, threading.local):
        emulators |= {vars(owner)["__setattr__"]: "set_generic", vars(owner)["__delattr__"]: "delete_generic"}
    for owner in (types.FunctionType, classmethod, staticmethod, _TUPLE_GETTER):
        emulators[vars(owner)["__get__"]] = "descriptor_get"
    for owner in (property, types.GetSetDescriptorType, types.MemberDescriptorType):
        methods = {"__get__": "descriptor_get", "__set__": "descriptor_set", "__delete__": "descriptor_delete"}
        emulators |= {vars(owner)[method]: emulator for method, emulator in methods.items()}
    for value in vars(builtins).values():
        if isinstance(value, type) and issubclass(value, BaseException):
            emulators[value.__init__] = "initialize_exception"
    return emulators


def _value_rows() -> dict[Any, Row]:
    rows: dict[Any, Row] = {}
    for kind in (int, float, complex, str, bytes, range, re.Pattern, re.Match):
        rows |= dict.fromkeys(_own_methods(kind), "v")
    for kind in (int, bool, float, complex):
        rows |= {method: "n" for method in _own_methods(kind) if method.__name__ != "__format__"}
    if sys.version_info >= (3, 12):
        del rows[bool.__invert__]  # it warns
    rows |= {function: "n" for function in vars(math).values() if isinstance(function, types.BuiltinFunctionType)}
    rows |= _each(builtins, "ascii bin bytes chr complex hex oct ord", "v")
    rows |= _each(bisect, "bisect_left bisect_right", "n")
    rows |= _each(builtins, "int float str repr format hash round", ("v", library.convert))
    rows |= _each(builtins, "min max", ("n", library.extreme))
    rows |= _each(slice, "indices __eq__ __ne__ __repr__", "v") | _each(type, "__repr__ __or__ __ror__", "v")
    rows |= _each(type(None), "__bool__ __repr__", "v") | _each(BaseException, "__str__ __repr__", "v")
    return rows | {
        operator.index: ("v", library.convert),
        pow: ("v", library.power),
        range: ("n", library.make_range),
        sum: ("n", library.add_up),
        math.prod: ("n", library.multiply),
        sorted: ("n", library.sort_copy),
        str.join: "vj",
        bytes.join: "vj",
        str.maketrans: "v",
        int.from_bytes: "v",
        os.fspath: "v",
        KeyError.__str__: "v",
        types.UnionType.__or__: "pv",
        operator.itemgetter: "v",
        operator.attrgetter: "v",
        intrinsics.attributes_used: "v",
        intrinsics.string_of: "v",
        intrinsics.sort_order: "n",
    }


def _container_rows() -> dict[Any, Row]:
    kind: Any
    rows: dict[Any, Row] = {list: "s", tuple: "s", set: "K", frozenset: "K", dict: ("m|p", library.make_dict)}
    for kind in (list, tuple):
        rows |= _each(kind, "__eq__ __ne__", ("e", library.compare_sequences))
        rows |= _each(kind, _ORDER, ("n", library.compare_sequences))
        rows |= _each(kind, "__mul__ __rmul__", ("cn", library.with_plain_index))
        rows |= _each(kind, "__iter__ __reversed__ __add__ copy", "c") | _each(kind, "__repr__ __hash__", "v")
        rows |= {kind.count: "e", kind.__contains__: ("e", library.sequence_contains)}
        rows[kind.index] = ("eev", library.sequence_index)
    rows.pop(None)  # list.__hash__
    rows |= _each(list, "extend __iadd__", ("!ps", library.extend_list)) | _each(list, "clear reverse", "!c")
    rows |= _each(list, "pop __delitem__ __imul__", ("!cv", library.with_plain_index))
    rows |= {
        tuple.__len__: "p",
        list.append: "!p",
        list.insert: ("!cvp", library.with_plain_index),
        list.__init__: "!cs",
        list.remove: ("!e", library.list_remove),
        list.sort: ("!n", library.sort_list),
    }
    for mapping in (dict, OrderedDict):
        rows |= _each(mapping, "keys values items", "p") | _each(mapping, "__iter__ __reversed__", "c")
        rows |= _each(mapping, "clear popitem", "!cv") | _each(mapping, "__eq__ __ne__ __repr__", "v")
    rows |= _each(dict, "__eq__ __ne__", ("e", library.compare_dicts)) | _each(dict, "copy __or__ __ror__", "m")
    rows |= _each(dict, "update __init__ __ior__", ("!cm|p", library.update_dict))
    rows |= {dict.fromkeys: "Kp", OrderedDict.fromkeys: "Kp|p", OrderedDict.move_to_end: "!ckv"}
    rows |= {defaultdict.__init__: "bpm|p", defaultdict.copy: "b", intrinsics.dict_of_keys: "p"}
    for view in iterators.VIEWS:
        rows |= _each(view, "__iter__ __reversed__", "c")
        rows |= _each(view, "__and__ __or__ __sub__ __xor__ __rand__ __ror__ __rsub__ __rxor__ isdisjoint", "k")
    for kind in (set, frozenset):
        rows |= _each(kind, "union intersection difference symmetric_difference issubset issuperset isdisjoint", "K")
        rows |= _each(kind, f"__and__ __or__ __sub__ __xor__ __rand__ __ror__ __rsub__ __rxor__ {_ORDER}", "k")
        rows |= _each(kind, "__eq__ __ne__", "k") | _each(kind, "__iter__ copy", "c") | {kind.__repr__: "v"}
    rows |= _each(set, "update intersection_update difference_update symmetric_difference_update __init__", "!K")
    rows |= _each(set, "__ior__ __iand__ __isub__ __ixor__ remove", "!k") | _each(set, "clear pop", "!c")
    rows |= _each(set, "add discard", "!pk") | {intrinsics.set_of: "k", frozenset.__hash__: "v"}
    rows |= _each(deque, "append appendleft", "!p") | _each(deque, "extend extendleft", "!ps")
    rows |= _each(deque, "pop popleft clear rotate reverse", "!cv") | _each(deque, "__iter__ __reversed__", "c")
    return rows | {deque.__getitem__: "cv", deque.__setitem__: "!cvp", deque.__init__: "!csv", deque.__contains__: "e"}


def _passing_rows() -> dict[Any, Row]:
    """Callables that only hold on to their arguments, or look at no more than their types."""
    rows: dict[Any, Row] = _each(intrinsics, "tuple_of list_of type_name raise_unbound", "p")
    rows |= _each(object, f"__init__ __init_subclass__ __subclasshook__ {_ORDER}", "p|p")
    rows |= _each(types, "CellType MethodType MappingProxyType GenericAlias", "p")
    rows |= _each(builtins, "slice staticmethod classmethod", "p")
    generics: tuple[Any, ...] = (list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict)
    rows |= {kind.__class_getitem__: "p" for kind in generics}
    return rows | {
        object: "p",
        intrinsics.over_iterators: "p|p",
        type.__init__: "p|p",
        type.__prepare__: "p|p",
        property: "b|b",
        property.__init__: "bp|p",
        functools.partial: "p|p",
        types.SimpleNamespace.__init__: "b|p",
        BaseException.with_traceback: "bp",
        type(iter(())).__iter__: "p",
    }


def _substitutes() -> dict[Any, Any]:
    proxy: Any = types.MappingProxyType
    generator: Any = intrinsics.Generator
    substitutes = {
        any: library.any_of,
        all: library.all_of,
        builtins.__build_class__: protocols.build_class,
        sys.exc_info: statements.exception_info,
        operator.call: library.call_any,
        functools.reduce: library.reduce,
        **itertools.SUBSTITUTES,
        object.__eq__: protocols.object_equal,
        object.__ne__: protocols.object_unequal,
        object.__str__: protocols.object_text,
        object.__reduce_ex__: protocols.object_reduce,
        set.__reduce__: protocols.set_reduce,
        frozenset.__reduce__: protocols.set_reduce,
        object.__getstate__: protocols.object_state,
        object.__format__: protocols.object_format,
        vars(type)["__instancecheck__"]: protocols.type_instancecheck,
        vars(type)["__subclasscheck__"]: protocols.type_subclasscheck,
        generator.send: iterators.generator_send,
        generator.__next__: iterators.generator_send,
        generator.throw: iterators.generator_throw,
        generator.close: iterators.generator_close,
        dict.setdefault: library.set_default,
        OrderedDict.setdefault: library.set_default_ordered,
        OrderedDict.__init__: library.update_ordered,
        OrderedDict.update: library.update_ordered,
        OrderedDict.copy: library.copy_ordered,
        defaultdict.__missing__: library.fill_default,
        _collections._count_elements: library.count_elements,
        type({}.keys()).__len__: library.view_length,
        type({}.keys()).__contains__: library.keys_contain,
        proxy.__getitem__: library.proxy_getitem,
        proxy.__contains__: library.proxy_contains,
        proxy.__len__: library.proxy_length,
        proxy.__iter__: library.proxy_iterate,
        proxy.get: library.proxy_get,
        proxy.keys: library.proxy_keys,
        proxy.values: library.proxy_values,
        proxy.items: library.proxy_items,
        proxy.copy: library.proxy_copy,
    }
    callers: dict[type, Any] = {
        functools.partial: library.call_partial,
        staticmethod: library.call_static,
        operator.itemgetter: library.call_itemgetter,
        operator.attrgetter: library.call_attrgetter,
        _core.Compiled: library.call_compiled,
    }
    substitutes |= {vars(kind)["__call__"]: function for kind, function in callers.items()}
    substitutes |= _each(operator, "is_none", library.is_none) | _each(operator, "is_not_none", library.is_not_none)
    return substitutes | newer_syntax.SUBSTITUTES


def _reads_locale(*args: Any) -> bool:
    """Of a pattern's method, or of a call that formats: the type `n` groups digits as the locale does."""
    if type(args[0]) is re.Pattern:
        return bool(args[0].flags & re.LOCALE)
    template = args[0] if isinstance(args[0], str) else ""
    if not template:
        return any(isinstance(spec, str) and spec.endswith("n") for spec in args[1:])
    specs = [field.partition(":")[2] for field in template.split("{")[1:]]
    is_nested = any(":" in field and "}" not in field for field in template.split("{")[1:])
    return any(spec.partition("}")[0].endswith("n") for spec in specs) or (is_nested and _reads_locale(0, *args[1:]))


def _helpers(operators: dict[Any, tuple[str, ...]]) -> dict[str, Any]:
    """All that the core asks for by name."""
    helpers: dict[str, Any] = {}
    for module in (builtins, operator, intrinsics, statements, protocols, iterators, library, newer_syntax):
        helpers |= vars(module)
    mutable = (object, list, dict, set, OrderedDict, defaultdict, deque, types.SimpleNamespace)
    return helpers | {
        "OPERATORS": operators,
        # For each C type that a class may derive from: the row of its `__new__`.
        "ALLOCATORS": dict.fromkeys((*mutable, property), "p")
        | dict.fromkeys((int, float, str, bytes), "pv")
        | {tuple: "ps", frozenset: "pK", types.GenericAlias: "p"},
        "REBUILT_BY_PARTS": frozenset(mutable),
        # Compiled loops may call these on numbers and arrays.
        "PURE_ON_NUMBERS": frozenset(
            {abs, all, any, bool, complex, divmod, float, getattr, int, len, max, min, pow, round, sum}
            | {operator.getitem, operator.truth, operator.not_, operator.contains}
        ),
        "SCHEDULED": _marks.scheduled,
        "Random": random.Random,
        "Compiled": _core.Compiled,
        "TRANSPARENT": frozenset(
            {type, deque, property, staticmethod, classmethod, contextvars.ContextVar, re.Match, types.UnionType}
            | {types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.CodeType, types.TracebackType}
            | {types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodWrapperType, *_C_METHODS}
        ),
        "abc_instancecheck": _abc._abc_instancecheck,
        "abc_module_instancecheck": vars(abc.ABCMeta)["__instancecheck__"],
        "abc_subclasscheck": _abc._abc_subclasscheck,
        "builtin_abs": abs,
        "cell": types.CellType,
        "count_code": iterators.count_on.__code__,
        "copy_globals": vars(copy),
        "defaultdict": defaultdict,
        "deque": deque,
        "deque_append": deque.append,
        "deque_init": deque.__init__,
        "deque_maxlen": deque.maxlen,
        "dereference": weakref.ref.__call__,
        "dict_delitem": dict.__delitem__,
        "dict_get": dict.get,
        "dict_setitem": dict.__setitem__,
        "dynamic_axes": _marks.dynamic_axes,
        "frozenset_contains": frozenset.__contains__,
        "has_many_layers": frameworks.has_many_layers,
        "is_captured": frameworks.is_captured,
        "is_kept_eager": frameworks.is_kept_eager,
        "is_model_class": frameworks.is_model_class,
        "list_append": list.append,
        "list_pop": list.pop,
        "list_sort": list.sort,
        "lru_cache_wrapper": _LRU_CACHE,
        "marked_sizes": frameworks.marked_sizes,
        "marker_for": frameworks.marker_for,
        "match_type": re.Match,
        "method_wrapper": types.MethodWrapperType,
        "pattern_type": re.Pattern,
        "reads_locale": _reads_locale,
        "rows_code": tensors.rows.__code__,
        "set_add": set.add,
        "set_contains": set.__contains__,
        "set_discard": set.discard,
        "set_update": set.update,
        "thread_local": threading.local,
        "tuple_getitem": tuple.__getitem__,
        # See `make_pure` in `csrc/record/settings.cpp`.
        "warning_trap": types.FunctionType(
            (lambda: None).__code__, {"__warningregistry__": 0, "__builtins__": vars(builtins), "__name__": __name__}
        ),
        "warnings_globals": vars(warnings),
    }


def install() -> None:
    operators = _operators()
    rows = _value_rows() | _container_rows() | _passing_rows() | newer_syntax.ROWS
    hidden_folder = os.path.dirname(statements.store_global.__code__.co_filename) + os.sep
    _core.set_tables(hidden_folder, _helpers(operators), _emulators(operators), rows, _substitutes())
