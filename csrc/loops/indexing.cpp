#include "loops/indexing.h"

#include <algorithm>

#include "base/helpers.h"
#include "loops/api_calls.h"
#include "loops/elementwise.h"
#include "loops/merging.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

// Until a site has shown otherwise, an index that varies is taken not to be negative.
Reg checked_index(Emitter& emitter, Reg index, Reg size) {
  codegen::Builder& code = emitter.code;
  const Condition is_negative = less(index, code.integer(0));
  const bool is_general = emitter.is_general() || code.decide(is_negative).has_value();
  if (is_general) index = code.select(is_negative, code.add(index, size), index);
  emitter.exit_if(!below(index, size), is_general ? Why::kRedo : Why::kTooSpecial);
  return index;
}

struct Selection {
  Reg first;
  Reg count;
};

Reg bound_of(const Value& part) { return part.kind == Kind::kNumber ? part.leaves[0] : kNoReg; }

// Likewise a slice is taken to lie inside its axis, so that nothing needs clipping.
Selection select_inside(Emitter& emitter, const Value& slice, Reg size) {
  codegen::Builder& code = emitter.code;
  const auto place = [&](Reg bound, Reg otherwise) {
    return bound == kNoReg ? otherwise : code.bounds_of(bound).high < 0 ? code.add(size, bound) : bound;
  };
  const Reg first = place(bound_of(*slice.parts[0]), code.integer(0));
  const Reg end = place(bound_of(*slice.parts[1]), size);
  emitter.exit_if(below(size, end), Why::kTooSpecial);
  emitter.exit_if(below(end, first), Why::kTooSpecial);
  return {first, code.subtract(end, first)};
}

Selection select_clipped(Emitter& emitter, const Value& slice, Reg size, Reg step) {
  codegen::Builder& code = emitter.code;
  const bool goes_up = code.known(step).value_or(1) > 0;
  const Reg stride = goes_up ? step : code.subtract(code.integer(0), step);
  emitter.exit_if(!below(code.add(stride, code.integer(-1)), code.integer(kLargestSize)), Why::kTooSpecial);
  const Reg zero = code.integer(0);
  const Reg lowest = code.integer(goes_up ? 0 : -1);
  const Reg highest = code.add(size, lowest);
  const auto clip = [&](Reg bound, Reg otherwise) {
    if (bound == kNoReg) return otherwise;
    const Reg place = code.select(less(bound, zero), code.add(bound, size), bound);
    return code.select(less(place, lowest), lowest, code.select(less(highest, place), highest, place));
  };
  const Reg first = clip(bound_of(*slice.parts[0]), goes_up ? lowest : highest);
  const Reg end = clip(bound_of(*slice.parts[1]), goes_up ? highest : lowest);
  const Reg distance = goes_up ? code.subtract(end, first) : code.subtract(first, end);
  const Condition is_empty = !less(zero, distance);
  const Reg count = code.compute_here(Op::kDivide, code.add(code.add(distance, stride), code.integer(-1)), stride);
  return {code.select(is_empty, zero, first), code.select(is_empty, zero, count)};
}

// A step that varies is taken to be positive.
bool is_basic(const Emitter& emitter, const Value& key) {
  if (key.kind != Kind::kSlice) return key.is_index() || key.is(Py_None) || key.is(Py_Ellipsis);
  const auto is_bound = [](const Value* part) { return part->is_index() || part->is(Py_None); };
  const Value& step = *key.parts[2];
  return std::ranges::all_of(key.parts, is_bound) &&
         (step.is(Py_None) || emitter.known_int(step).value_or(emitter.is_general() ? 0 : 1) != 0);
}

// A view, which has no axes where the key names one element. Null unless the key is a basic one.
const Value* locate(Emitter& emitter, const Value& array, const Value* key) {
  codegen::Builder& code = emitter.code;
  const Values keys = key->kind == Kind::kTuple ? Values(key->parts) : Values(&key, 1);
  const auto count = [&](auto wanted) {
    return std::ranges::count_if(keys, [&](const Value* one) { return wanted(*one); });
  };
  const auto indices = count([](const Value& one) { return one.is_index(); });
  const auto named = indices + count([](const Value& one) { return one.kind == Kind::kSlice; });
  const auto gaps = count([](const Value& one) { return one.is(Py_Ellipsis); });
  if (count([&](const Value& one) { return !is_basic(emitter, one); }) > 0 || named > array.rank() || gaps > 1 ||
      (gaps == 1 && indices == array.rank()))
    return nullptr;
  Reg address = array.address();
  Regs sizes;
  Regs strides;
  int axis = 0;
  const auto keep_axes = [&](ptrdiff_t end) {
    for (; axis < end; ++axis) {
      sizes.push_back(array.sizes()[axis]);
      strides.push_back(array.strides()[axis]);
    }
  };
  for (const Value* one : keys) {
    if (one->is(Py_Ellipsis)) {
      keep_axes(axis + array.rank() - named);
    } else if (one->is(Py_None)) {
      sizes.push_back(code.integer(1));
      strides.push_back(code.integer(0));
    } else if (one->is_index()) {
      const Reg index = checked_index(emitter, one->leaves[0], array.sizes()[axis]);
      address = code.add(address, code.multiply(index, array.strides()[axis++]));
    } else {
      const Reg step = one->parts[2]->is_index() ? one->parts[2]->leaves[0] : code.integer(1);
      const Reg size = array.sizes()[axis];
      const Selection selection = is_unit(emitter, step) && !emitter.is_general()
                                      ? select_inside(emitter, *one, size)
                                      : select_clipped(emitter, *one, size, step);
      address = code.add(address, code.multiply(selection.first, array.strides()[axis]));
      sizes.push_back(selection.count);
      strides.push_back(code.multiply(array.strides()[axis++], step));
    }
  }
  keep_axes(array.rank());
  return view_of(emitter, array, address, sizes, strides, array.is_ordered);
}

const Value* read(Emitter& emitter, const Value& view) {
  if (view.rank() > 0) return &view;
  const Item item = load_item(emitter, view, view.address());
  return emitter.number(view.element, false, item.real, item.imaginary);
}

const Value* get_from_array(Emitter& emitter, const Value& array, const Value* key) {
  if (key->has_axes() && key->is_ordered && key->element.is_integer() && key->element != kUInt64 && array.rank() == 1)
    return expression(emitter, Formula::kTake, array.element, {{&array, key}});
  const Value* const view = locate(emitter, array, key);
  return view != nullptr ? read(emitter, *view) : nullptr;
}

const Value* item_of_tuple(Emitter& emitter, const Value& tuple, Reg index) {
  const std::optional<Word> known = emitter.code.known(index);
  require(!tuple.parts.empty() && (!known || static_cast<size_t>(*known) < tuple.parts.size()),
          "an index is out of range");
  if (known) return tuple.parts[*known];
  const Value* item = tuple.parts[0];
  for (size_t i = 1; i < tuple.parts.size() && item != nullptr; ++i)
    item = select(emitter, equal(index, emitter.code.integer(static_cast<Word>(i))), *tuple.parts[i], *item);
  require(item != nullptr, "the items of a tuple differ in type");
  return item;
}

}  // namespace

Reg length_of(Emitter& emitter, const Value& container) {
  codegen::Builder& code = emitter.code;
  if (container.kind == Kind::kTuple) return code.integer(std::ssize(container.parts));
  if (container.kind == Kind::kArray) return container.sizes()[0];
  if (container.kind != Kind::kSequence) return kNoReg;
  return code.load({}, code.add(container.address(), code.integer(offsetof(PyVarObject, ob_size))));
}

const Value* item_at(Emitter& emitter, const Value& container, Reg index) {
  if (container.kind == Kind::kTuple) return item_of_tuple(emitter, container, index);
  if (container.kind != Kind::kArray) return item_of_sequence(emitter, container, index);
  const auto rest = [](std::span<const Reg> all) { return Regs(all.begin() + 1, all.end()); };
  const Reg address = emitter.code.add(container.address(), emitter.code.multiply(index, container.strides()[0]));
  return read(emitter, *view_of(emitter, container, address, rest(container.sizes()), rest(container.strides()),
                                container.is_ordered));
}

const Value* get_item(Emitter& emitter, const Value* container, const Value* key) {
  container = materialize(emitter, container);
  if (container->kind == Kind::kArray) return get_from_array(emitter, *container, key);
  const Reg length = length_of(emitter, *container);
  if (length == kNoReg || !key->is_index()) return nullptr;
  return item_at(emitter, *container, checked_index(emitter, key->leaves[0], length));
}

bool set_item(Emitter& emitter, const Value& container, const Value* key, const Value* item) {
  if (container.is_list() && key->is_index()) {
    store_in_list(emitter, container, checked_index(emitter, key->leaves[0], length_of(emitter, container)), item);
    return true;
  }
  const Value* const view = container.kind == Kind::kArray ? locate(emitter, container, key) : nullptr;
  if (view == nullptr || !view->is_writable) return false;
  if (view->rank() > 0) {
    materialize_stack(emitter, item);
    return store_all(emitter, *view, item);
  }
  if (item->kind != Kind::kNumber || !can_convert(item->element, view->element)) return false;
  store_item(emitter, *view, view->address(), convert(emitter, *item, view->element));
  return true;
}

const Value* call_list_method(Emitter& emitter, PyObject* method, Values args) {
  codegen::Builder& code = emitter.code;
  if (args.empty() || !args[0]->is_list()) return nullptr;
  if (method == LEGATO_HELPER("list_append") && args.size() == 2) {
    store_in_list(emitter, *args[0], code.integer(-1), args[1]);
    return emitter.none();
  }
  if (method != LEGATO_HELPER("list_pop") || args.size() != 1) return nullptr;
  const Reg last = checked_index(emitter, code.integer(-1), length_of(emitter, *args[0]));
  const Value* const item = item_of_sequence(emitter, *args[0], last);
  store_in_list(emitter, *args[0], last, nullptr);
  return item;
}

const Value* select(Emitter& emitter, const Condition& condition, const Value& then, const Value& otherwise) {
  if (!have_same_form(emitter, then, otherwise)) return nullptr;
  return combine(emitter, {{&then, &otherwise}}, [&](const Value&, size_t, const Regs& leaves) {
    return emitter.code.select(condition, leaves[0], leaves[1]);
  });
}

}  // namespace legato::loops
