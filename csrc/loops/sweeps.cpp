#include "loops/sweeps.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/limits.h"
#include "loops/run.h"

namespace legato::loops {
namespace {

using codegen::Type;

constexpr Word kLongestUnrolled = 4;
constexpr Word kMostUnrolled = 16;
constexpr int kNoVectors = -1;

// Where in a sweep the code stands. Axes are counted from the last, as broadcasting does.
struct Place {
  Reg at(const Value& array, int axis) const { return index[index.size() - array.rank() + axis]; }

  Regs index;
  int vector_axis = kNoVectors;
  Lane lane = Lane::kF64;  // of the vectors
};

Reg address_at(Emitter& emitter, const Value& array, const Place& place) {
  codegen::Builder& code = emitter.code;
  Reg address = array.address();
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (!is_unit(emitter, array.sizes()[axis]))
      address = code.add(address, code.multiply(place.at(array, axis), array.strides()[axis]));
  }
  return address;
}

bool is_constant_along(const Emitter& emitter, const Value& value, int axis) {
  return axis >= value.rank() || is_unit(emitter, value.sizes()[value.rank() - 1 - axis]);
}

bool has_vectors_along(const Emitter& emitter, const Value& value, int axis, Element element) {
  if (!emitter.options.has_vectors || value.element != element || !can_compute_vectors(Formula::kAdd, element))
    return false;
  if (is_constant_along(emitter, value, axis)) return true;
  if (value.kind == Kind::kArray) return emitter.code.known(value.strides()[value.rank() - 1 - axis]) == element.bytes;
  const auto all_have = [&](Values parts) {
    return std::ranges::all_of(parts,
                               [&](const Value* part) { return has_vectors_along(emitter, *part, axis, element); });
  };
  if (value.formula != Formula::kWhere) return can_compute_vectors(value.formula, element) && all_have(value.parts);
  const Value& test = *value.parts[0];
  return element.is_inexact() && is_comparison(test.formula) && all_have(test.parts) &&
         all_have(Values(value.parts).subspan(1));
}

void write(Emitter& emitter, Element element, Reg address, Item item) {
  const Type type{lane_of(element), emitter.code.type_of(item.real).is_wide};
  emitter.code.store(type, address, item.real);
  if (element == kComplex) emitter.code.store(type, emitter.code.add(address, emitter.code.integer(8)), item.imaginary);
}

void note_read(Emitter& emitter, const Value& array) {
  if (std::ranges::count(emitter.path.read, array.owner()) == 0) emitter.path.read.push_back(array.owner());
}

Item evaluate(Emitter& emitter, const Value& value, const Place& place);

Item take(Emitter& emitter, const Value& source, Reg index) {
  codegen::Builder& code = emitter.code;
  const Reg size = source.sizes()[0];
  if (code.bounds_of(index).low < 0) index = code.select(less(index, code.integer(0)), code.add(index, size), index);
  emitter.exit_if(!below(index, size));
  return load_item(emitter, source, code.add(source.address(), code.multiply(index, source.strides()[0])));
}

Item choose(Emitter& emitter, const Value& value, const Place& place) {
  const Value& test = *value.parts[0];
  Condition condition;
  if (place.vector_axis != kNoVectors) {
    const Reg a = evaluate(emitter, *test.parts[0], place).real;
    condition = compare(emitter, test.formula, value.element, a, evaluate(emitter, *test.parts[1], place).real);
  } else {
    condition = truth_of(emitter, evaluate(emitter, test, place));
  }
  const Item then = evaluate(emitter, *value.parts[1], place);
  const Item otherwise = evaluate(emitter, *value.parts[2], place);
  return {emitter.code.select(condition, then.real, otherwise.real),
          emitter.code.select(condition, then.imaginary, otherwise.imaginary)};
}

Item evaluate(Emitter& emitter, const Value& value, const Place& place) {
  const bool is_wide = place.vector_axis != kNoVectors;
  if (is_wide && is_constant_along(emitter, value, place.vector_axis))
    return {emitter.code.broadcast(evaluate(emitter, value, {place.index}).real, place.lane)};
  if (value.kind == Kind::kNumber) return item_of(value);
  if (value.kind == Kind::kArray) {
    if (!is_wide) return load_item(emitter, value, address_at(emitter, value, place));
    note_read(emitter, value);
    return {emitter.code.load({place.lane, true}, address_at(emitter, value, place))};
  }
  if (value.formula == Formula::kWhere) return choose(emitter, value, place);
  if (value.formula == Formula::kTake)
    return take(emitter, *value.parts[0], evaluate(emitter, *value.parts[1], place).real);
  std::vector<Item> items(value.parts.size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = evaluate(emitter, *value.parts[i], place);
  const Element element = value.parts[0]->element;
  return value.formula == Formula::kCast ? convert(emitter, items[0], element, value.element, Rules::kArrays)
                                         : compute(emitter, value.formula, element, items, Rules::kArrays);
}

// A nest of loops over some axes, which may carry one register along.
class Sweep {
 public:
  using Body = std::function<Reg(const Place&, Reg carried)>;

  Sweep(Emitter& emitter, std::span<const Reg> sizes, Place place = {})
      : emitter_(emitter), code_(emitter.code), sizes_(sizes.begin(), sizes.end()), place_(std::move(place)) {
    place_.index.resize(sizes.size(), code_.integer(0));
    while (innermost_ >= 0 && is_unit(emitter, sizes[innermost_])) --innermost_;
  }

  // If these values allow it, the innermost axis goes by vectors, with the rest one by one. A total is then carried in
  // a vector too, whose lanes `combiner` brings together.
  void try_vectors(std::initializer_list<const Value*> values, Formula combiner = Formula::kNone) {
    element_ = (*values.begin())->element;
    combiner_ = combiner;
    const auto allows = [&](const Value* value) { return has_vectors_along(emitter_, *value, last_axis(), element_); };
    has_vectors_ = innermost_ >= 0 && place_.vector_axis == kNoVectors && std::ranges::all_of(values, allows) &&
                   code_.known(sizes_[innermost_]).value_or(kLargestSize) > kLongestUnrolled;
  }

  Reg run(const Body& body, Reg carried = kNoReg, int axis = 0) {
    if (axis > innermost_) return body(place_, carried);
    const Reg size = sizes_[axis];
    if (is_unit(emitter_, size)) return run(body, carried, axis + 1);
    const Word known = code_.known(size).value_or(kLargestSize);
    if (known <= kLongestUnrolled && (axis == innermost_ || is_small(code_, sizes_))) {
      for (Word i = 0; i < known; ++i) {
        place_.index[axis] = code_.integer(i);
        carried = run(body, carried, axis + 1);
      }
      return carried;
    }
    Reg done = code_.integer(0);
    if (has_vectors_ && axis == innermost_) {
      done = code_.compute(Op::kAnd, size, code_.integer(-codegen::kVectorBytes / element_.bytes));
      carried = run_vectors(body, carried, done);
    }
    return repeat(body, carried, axis, done, size, 1);
  }

  static bool is_small(const codegen::Builder& code, std::span<const Reg> sizes) {
    Word count = 1;
    for (const Reg size : sizes) {
      if (code.known(size).value_or(kLargestSize) > kLongestUnrolled) return false;
      count *= code.known(size).value_or(0);
    }
    return count <= kMostUnrolled;
  }

 private:
  int last_axis() const { return static_cast<int>(sizes_.size()) - 1 - innermost_; }

  Reg repeat(const Body& body, Reg carried, int axis, Reg from, Reg to, Word step) {
    emitter_.is_slow_turn = true;
    ++emitter_.open_sweeps;
    const codegen::Builder::Count count = code_.open_count(from, to, carried);
    place_.index[axis] = count.index;
    code_.close_count(count, step, run(body, count.carried, axis + 1));
    --emitter_.open_sweeps;
    return count.carried;
  }

  Reg run_vectors(const Body& body, Reg carried, Reg end) {
    const Lane lane = lane_of(element_);
    const auto combine = [&](Reg a, Reg b) {
      return compute(emitter_, combiner_, element_, {{{a}, {b}}}, Rules::kArrays).real;
    };
    Reg lanes = kNoReg;
    if (carried != kNoReg)
      lanes =
          code_.broadcast(combiner_ == Formula::kAdd ? code_.constant(code_.type_of(carried).lane, 0) : carried, lane);
    place_.vector_axis = last_axis();
    place_.lane = lane;
    lanes = repeat(body, lanes, innermost_, code_.integer(0), end, codegen::kVectorBytes / element_.bytes);
    place_.vector_axis = kNoVectors;
    if (carried == kNoReg) return kNoReg;
    ++emitter_.open_sweeps;  // a vector cannot be checked by itself
    for (int bytes = codegen::kVectorBytes / 2; bytes >= element_.bytes; bytes /= 2)
      lanes = combine(lanes, code_.compute(Op::kExchange, lanes, kNoReg, bytes));
    --emitter_.open_sweeps;
    return combine(carried, code_.first_lane(lanes));
  }

  Emitter& emitter_;
  codegen::Builder& code_;
  Regs sizes_;
  Place place_;
  int innermost_ = static_cast<int>(sizes_.size()) - 1;  // of the axes that may be longer than one
  bool has_vectors_ = false;
  Element element_;
  Formula combiner_ = Formula::kNone;
};

// One if the memory of two buffers overlaps, else zero.
Reg overlap(Emitter& emitter, Reg one, Reg other) {
  codegen::Builder& code = emitter.code;
  if (one == other) return code.integer(1);
  const auto starts_before_end = [&](Reg first, Reg second) {
    return code.truth(below(code.load({}, first), code.load({}, code.add(second, code.integer(sizeof(char*))))));
  };
  return code.compute(Op::kAnd, starts_before_end(one, other), starts_before_end(other, one));
}

// Whether the values must go through the scratch memory. They need not if the target overlaps nothing that is read,
// and if an error that is found afterwards can only be a warning: the machine then writes the same values again.
Reg needs_scratch(Emitter& emitter, const Value& target, const Value& source) {
  codegen::Builder& code = emitter.code;
  bool has_checks = false;
  bool has_flags = false;
  Regs read;
  for_each_built(source, [&](const Value& value) {
    if (value.kind == Kind::kArray) read.push_back(value.owner());
    if (value.kind != Kind::kExpression) return;
    has_checks = has_checks || may_exit(value.formula, value.parts[0]->element);
    has_flags = has_flags || (emitter.options.flags != 0 && value.parts[0]->element.is_inexact());
  });
  if (has_flags) read.insert(read.end(), emitter.path.read.begin(), emitter.path.read.end());
  if (has_checks || std::ranges::count(read, target.owner()) > 0) return code.integer(1);
  std::ranges::sort(read);
  read.erase(std::unique(read.begin(), read.end()), read.end());
  Reg needs = has_flags ? emitter.may_raise : code.integer(0);
  for (const Reg owner : read) needs = code.compute(Op::kOr, overlap(emitter, target.owner(), owner), needs);
  return needs;
}

void assign_small(Emitter& emitter, const Value& target, const Value& source) {
  std::vector<std::pair<Reg, Item>> items;
  Sweep(emitter, target.sizes()).run([&](const Place& place, Reg) {
    items.emplace_back(address_at(emitter, target, place), evaluate(emitter, source, place));
    return kNoReg;
  });
  emitter.check_flags();
  for (const auto& [address, item] : items) write(emitter, target.element, address, item);
}

}  // namespace

bool is_unit(const Emitter& emitter, Reg size) { return emitter.code.known(size) == 1; }

const Value* view_of(Emitter& emitter, const Value& array, Reg address, const Regs& sizes, const Regs& strides,
                     bool is_ordered) {
  require(sizes.size() <= kMostAxes, "an array has too many axes");
  const auto long_axes = std::ranges::count_if(sizes, [&](Reg size) { return !is_unit(emitter, size); });
  Value view{{Kind::kArray, array.element, false, false, array.is_writable, is_ordered || long_axes <= 1},
             {array.owner(), address}};
  view.leaves.insert(view.leaves.end(), sizes.begin(), sizes.end());
  view.leaves.insert(view.leaves.end(), strides.begin(), strides.end());
  return emitter.add(std::move(view));
}

const Value* padded(Emitter& emitter, const Value& array, size_t before, size_t after) {
  Regs sizes = to_regs(array.sizes());
  Regs strides = to_regs(array.strides());
  for (const auto& [regs, filler] : {std::pair(&sizes, emitter.code.integer(1)), {&strides, emitter.code.integer(0)}}) {
    regs->insert(regs->begin(), before, filler);
    regs->insert(regs->end(), after, filler);
  }
  return view_of(emitter, array, array.address(), sizes, strides, array.is_ordered);
}

Item load_item(Emitter& emitter, const Value& array, Reg address) {
  codegen::Builder& code = emitter.code;
  note_read(emitter, array);
  const Type type{lane_of(array.element)};
  const Reg first = code.load(type, address);
  if (array.element == kBool) return {code.truth(code.is_nonzero(first))};
  return {first, array.element == kComplex ? code.load(type, code.add(address, code.integer(8))) : kNoReg};
}

void store_item(Emitter& emitter, const Value& array, Reg address, Item item) {
  materialize_stack(emitter);
  emitter.check_flags();
  write(emitter, array.element, address, item);
  emitter.has_effect = true;
}

void copy(Emitter& emitter, const Value& target, const Value& source) {
  Sweep sweep(emitter, target.sizes());
  sweep.try_vectors({&target, &source});
  sweep.run([&](const Place& place, Reg) {
    const Item item = evaluate(emitter, source, place);
    write(emitter, target.element, address_at(emitter, target, place), item);
    return kNoReg;
  });
}

Regs row_strides(Emitter& emitter, Element element, std::span<const Reg> sizes) {
  Regs strides(sizes.size());
  Reg stride = emitter.code.integer(element.bytes);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = emitter.code.multiply(stride, sizes[axis]);
  }
  return strides;
}

// Without vectors, the library is the faster for all but small arrays.
Reg count_elements(Emitter& emitter, std::span<const Reg> sizes) {
  constexpr Word kMostWithoutVectors = 256;
  const Word most = std::min(static_cast<Word>(limits.loop_elements),
                             emitter.options.has_vectors ? kScratchElements : kMostWithoutVectors);
  Reg count = emitter.code.integer(1);
  for (const Reg size : sizes) {
    count = is_unit(emitter, count) ? size : emitter.compute_or_exit(Op::kMultiply, count, size, Why::kTooLarge);
  }
  emitter.exit_if(less(emitter.code.integer(most), count), Why::kTooLarge);
  return count;
}

void limit_without_vectors(Emitter& emitter, Element element, std::span<const Reg> sizes) {
  constexpr Word kMostOneByOne = 4096;
  if (element == kBool || element == kComplex)
    emitter.exit_if(less(emitter.code.integer(kMostOneByOne), count_elements(emitter, sizes)), Why::kTooLarge);
}

const Value* allocate(Emitter& emitter, Element element, std::span<const Reg> sizes) {
  codegen::Builder& code = emitter.code;
  require(sizes.size() <= kMostAxes, "an array has too many axes");
  count_elements(emitter, sizes);
  Regs arguments = emitter.live_owners();
  arguments.insert(arguments.begin(),
                   {code.integer(std::bit_cast<uint16_t>(element)), code.integer(std::ssize(arguments))});
  arguments.push_back(code.integer(std::ssize(sizes)));
  arguments.insert(arguments.end(), sizes.begin(), sizes.end());
  int32_t slot = 0;
  emitter.exit_if(equal(code.call(Run::allocate, arguments, 2, slot), code.integer(0)));
  Value array{{Kind::kArray, element, false, true, true, true},
              {code.get(slot, Lane::kI64), code.get(slot + 1, Lane::kI64)}};
  const Regs strides = row_strides(emitter, element, sizes);
  array.leaves.insert(array.leaves.end(), sizes.begin(), sizes.end());
  array.leaves.insert(array.leaves.end(), strides.begin(), strides.end());
  emitter.allocated.push_back(array.owner());
  emitter.made.uses_arrays = true;
  return emitter.add(std::move(array));
}

const Value* fill_new(Emitter& emitter, const Value& source, std::span<const Reg> sizes) {
  if (source.kind == Kind::kExpression) limit_without_vectors(emitter, source.element, sizes);
  const Value* const array = allocate(emitter, source.element, sizes);
  copy(emitter, *array, source);
  return array;
}

const Value* materialize(Emitter& emitter, const Value* value) {
  if (value->kind == Kind::kMethod && value->parts.back()->kind == Kind::kExpression)
    return emitter.pack(Kind::kMethod, {{value->parts.front(), materialize(emitter, value->parts.back())}});
  if (value->kind != Kind::kExpression) return value;
  for (const auto& [expression, array] : emitter.computed) {
    if (expression == value) return array;
  }
  return emitter.computed.emplace_back(value, fill_new(emitter, *value, value->sizes())).second;
}

void materialize_stack(Emitter& emitter, const Value* spared) {
  for (const Value*& value : emitter.path.top().slots) {
    if (value != spared) value = materialize(emitter, value);
  }
}

void assign(Emitter& emitter, const Value& target, const Value& source) {
  codegen::Builder& code = emitter.code;
  emitter.has_effect = true;
  if (Sweep::is_small(code, target.sizes())) return assign_small(emitter, target, source);
  count_elements(emitter, target.sizes());
  const Condition is_indirect = code.is_nonzero(needs_scratch(emitter, target, source));
  const std::optional<bool> decided = code.decide(is_indirect);
  if (decided != true) emitter.check_flags();
  const Regs sizes(target.sizes().begin(), target.sizes().end());
  const Value& between = *view_of(emitter, target, code.integer(std::bit_cast<Word>(scratch())), sizes,
                                  row_strides(emitter, target.element, sizes), true);
  Value first = target;
  for (size_t i = 1; i < first.leaves.size(); ++i)
    first.leaves[i] = code.select(is_indirect, between.leaves[i], target.leaves[i]);
  copy(emitter, first, source);
  emitter.check_flags();
  if (decided == false) return;
  const int32_t skipped = decided ? codegen::kNone : code.branch(!is_indirect);
  copy(emitter, target, between);
  if (!decided) code.join({{skipped, code.block()}});
}

// The extreme is found first, by vectors, and then its place, from the end so that no loop has to be left.
Reg find_extreme(Emitter& emitter, Formula extreme, const Value& vector) {
  codegen::Builder& code = emitter.code;
  const Reg wanted = reduce(emitter, extreme, vector, 1, false)->leaves[0];
  const Reg last = code.add(vector.sizes()[0], code.integer(-1));
  const auto step = [&](const Place& place, Reg found) {
    const Reg index = code.subtract(last, place.index[0]);
    const Reg item = evaluate(emitter, vector, {{index}}).real;
    if (vector.element.is_inexact())
      found = code.select({Test::kUnordered, item, item, code.type_of(item)}, index, found);
    return code.select({Test::kEqual, item, wanted, code.type_of(item)}, index, found);
  };
  return Sweep(emitter, vector.sizes()).run(step, last);
}

const Value* reduce(Emitter& emitter, Formula formula, const Value& source, unsigned axes, bool keeps_axes) {
  codegen::Builder& code = emitter.code;
  const Element element = source.element;
  const bool is_extreme = formula == Formula::kMaximum || formula == Formula::kMinimum;
  Regs kept;
  Regs reduced;
  Regs left;
  for (int axis = 0; axis < source.rank(); ++axis) {
    const Reg size = source.sizes()[axis];
    const bool is_reduced = (axes >> axis & 1U) != 0;
    kept.push_back(is_reduced ? code.integer(1) : size);
    reduced.push_back(is_reduced ? size : code.integer(1));
    if (keeps_axes || !is_reduced) left.push_back(kept.back());
    if (is_reduced && is_extreme) emitter.exit_if(equal(size, code.integer(0)));
  }
  count_elements(emitter, source.sizes());
  const auto total = [&](const Place& outer) {
    Reg first = code.constant(element.is_inexact() ? lane_of(element) : Lane::kI64, formula == Formula::kAnd ? 1 : 0);
    if (outer.vector_axis != kNoVectors) first = code.broadcast(first, outer.lane);
    Sweep sweep(emitter, reduced, outer);
    if (can_compute_vectors(formula, element)) sweep.try_vectors({&source}, formula);
    const auto step = [&](const Place& place, Reg so_far) {
      return compute(emitter, formula, element, {{{so_far}, evaluate(emitter, source, place)}}, Rules::kArrays).real;
    };
    return sweep.run(step, is_extreme ? evaluate(emitter, source, outer).real : first);
  };
  if (left.empty()) return emitter.number(element, false, total({Regs(kept.size(), code.integer(0))}));
  const Value* const result = allocate(emitter, element, left);
  const Value& target = *view_of(emitter, *result, result->address(), kept, row_strides(emitter, element, kept), true);
  Sweep sweep(emitter, kept);
  if (can_compute_vectors(formula, element)) sweep.try_vectors({&target, &source});
  sweep.run([&](const Place& place, Reg) {
    write(emitter, element, address_at(emitter, target, place), {total(place)});
    return kNoReg;
  });
  return result;
}

}  // namespace legato::loops
