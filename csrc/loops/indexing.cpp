#include "loops/indexing.h"

#include <algorithm>
#include <bit>

#include "loops/elementwise.h"
#include "loops/merging.h"
#include "loops/run.h"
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

Selection select_clipped(Emitter& emitter, const Value& slice, Reg size, Word step) {
  codegen::Builder& code = emitter.code;
  const Reg zero = code.integer(0);
  const Reg lowest = code.integer(step > 0 ? 0 : -1);
  const Reg highest = code.add(size, lowest);
  const auto clip = [&](Reg bound, Reg otherwise) {
    if (bound == kNoReg) return otherwise;
    const Reg place = code.select(less(bound, zero), code.add(bound, size), bound);
    return code.select(less(place, lowest), lowest, code.select(less(highest, place), highest, place));
  };
  const Reg first = clip(bound_of(*slice.parts[0]), step > 0 ? lowest : highest);
  const Reg end = clip(bound_of(*slice.parts[1]), step > 0 ? highest : lowest);
  const Reg distance = step > 0 ? code.subtract(end, first) : code.subtract(first, end);
  const Condition is_empty = !less(zero, distance);
  Reg count = distance;
  if (std::abs(step) > 1)
    count =
        code.compute(Op::kDivide, code.add(distance, code.integer(std::abs(step) - 1)), code.integer(std::abs(step)));
  return {code.select(is_empty, zero, first), code.select(is_empty, zero, count)};
}

// Zero if it is no constant.
Word step_of(const Emitter& emitter, const Value& slice) {
  const Word step = slice.parts[2]->is(Py_None) ? 1 : emitter.known_int(*slice.parts[2]).value_or(0);
  return step > -kLargestSize && step < kLargestSize ? step : 0;
}

bool is_basic(const Emitter& emitter, const Value& key) {
  if (key.kind != Kind::kSlice) return key.is_index() || key.is(Py_None) || key.is(Py_Ellipsis);
  const auto is_bound = [](const Value* part) { return part->is_index() || part->is(Py_None); };
  return std::ranges::all_of(key.parts, is_bound) && step_of(emitter, key) != 0;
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
      const Word step = step_of(emitter, *one);
      const Reg size = array.sizes()[axis];
      const Selection selection = step == 1 && !emitter.is_general() ? select_inside(emitter, *one, size)
                                                                     : select_clipped(emitter, *one, size, step);
      address = code.add(address, code.multiply(selection.first, array.strides()[axis]));
      sizes.push_back(selection.count);
      strides.push_back(code.multiply(array.strides()[axis++], code.integer(step)));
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

const Value* item_of_sequence(Emitter& emitter, const Value& sequence, Reg index) {
  codegen::Builder& code = emitter.code;
  const auto [pattern, other_item] = emitter.item_pattern(sequence);
  Regs arguments = pattern.kind != Kind::kNumber ? emitter.live_owners() : Regs();
  const CallSite& site = emitter.made.calls.emplace_back(CallSite{.result = pattern, .owners = arguments.size()});
  arguments.insert(arguments.begin(), code.integer(std::bit_cast<Word>(&site)));
  arguments.insert(arguments.end(), {sequence.address(), index});
  int32_t slot = 0;
  code.exit_if(equal(code.call(Run::get_item, arguments, pattern.word_count(), slot), code.integer(0)), other_item);
  if (pattern.kind == Kind::kNull) throw Emitter::Unprofiled{};
  const Value* const item = emitter.from_slots(pattern, slot, false);
  for_each_built(*item, [&](const Value& part) {
    if (part.has_owner()) emitter.allocated.push_back(part.owner());
  });
  return item;
}

void store_in_list(Emitter& emitter, const Value& list, Reg index, const Value* item) {
  codegen::Builder& code = emitter.code;
  item = materialize(emitter, item);
  require(!item->is_iterator(), "an iterator is stored");
  materialize_stack(emitter);
  emitter.check_flags();
  const CallSite& site = emitter.made.calls.emplace_back(CallSite{{item}});
  Regs arguments{code.integer(std::bit_cast<Word>(&site)), list.address(), index};
  for_each_built(*item,
                 [&](const Value& part) { arguments.insert(arguments.end(), part.leaves.begin(), part.leaves.end()); });
  int32_t unused = 0;
  emitter.exit_if(equal(code.call(Run::set_item, arguments, 0, unused), code.integer(0)));
  emitter.has_effect = true;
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

void append(Emitter& emitter, const Value& list, const Value* item) {
  store_in_list(emitter, list, emitter.code.integer(-1), item);
}

const Value* select(Emitter& emitter, const Condition& condition, const Value& then, const Value& otherwise) {
  if (!have_same_form(emitter, then, otherwise)) return nullptr;
  return combine(emitter, {{&then, &otherwise}}, [&](const Value&, size_t, const Regs& leaves) {
    return emitter.code.select(condition, leaves[0], leaves[1]);
  });
}

}  // namespace legato::loops
