#include "loops/iterators.h"

#include <algorithm>

#include "base/helpers.h"
#include "loops/indexing.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

void check_count(Emitter& emitter, Reg count) {
  codegen::Builder& code = emitter.code;
  const codegen::Bounds bounds = code.bounds_of(count);
  if (bounds.low < -kLargestCount || bounds.high > kLargestCount)
    emitter.exit_if(!below(code.add(count, code.integer(kLargestCount)), code.integer(2 * kLargestCount)));
}

const Value* make_range(Emitter& emitter, Values args) {
  if (args.empty() || args.size() > 3 || !std::ranges::all_of(args, &Value::is_index)) return nullptr;
  codegen::Builder& code = emitter.code;
  Regs leaves{code.integer(0), kNoReg, code.integer(1)};
  for (size_t i = 0; i < args.size(); ++i) leaves[args.size() == 1 ? 1 : i] = args[i]->leaves[0];
  emitter.exit_if(equal(leaves[2], code.integer(0)));
  return emitter.add({{Kind::kRange}, leaves});
}

const Value* iterate(Emitter& emitter, const Value* iterable) {
  iterable = materialize(emitter, iterable);
  if (iterable->is_iterator()) return iterable;
  if (iterable->kind == Kind::kRange) {
    const Value* const counter = emitter.add({{Kind::kCounter}, iterable->leaves});
    check_iterator(emitter, *counter);
    return counter;
  }
  if (length_of(emitter, *iterable) == kNoReg) return nullptr;
  return emitter.add({{Kind::kCursor}, {emitter.code.integer(0)}, {iterable}});
}

const Value* reverse(Emitter& emitter, const Value* range) {
  codegen::Builder& code = emitter.code;
  if (range->kind != Kind::kRange || code.known(range->leaves[2]) != 1) return nullptr;
  const Regs& forward = iterate(emitter, range)->leaves;
  const Reg back = code.integer(-1);
  return emitter.add({{Kind::kCounter}, {code.add(forward[1], back), code.add(forward[0], back), back}});
}

const Value* enumerate(Emitter& emitter, const Call& call) {
  const auto bound = call.bind({"", "start"});
  if (!bound || (*bound)[0] == nullptr || (call.args.size() == 2 && !call.args[1]->is_index())) return nullptr;
  const Value* const inner = iterate(emitter, (*bound)[0]);
  if (inner == nullptr) return nullptr;
  const Reg start = call.args.size() == 2 ? call.args[1]->leaves[0] : emitter.code.integer(0);
  check_count(emitter, start);
  return emitter.add({{Kind::kEnumerate}, {start}, {inner}});
}

const Value* zip(Emitter& emitter, const Call& call) {
  Value zipped{{Kind::kZip}};
  if (call.keywords != nullptr) {
    const std::optional<Word> is_strict = emitter.known_bool(*call.args.back());
    if (Py_SIZE(call.keywords) != 1 || items_of(call.keywords)[0] != LEGATO_NAME("strict") || !is_strict)
      return nullptr;
    zipped.is_strict = *is_strict != 0;
  }
  for (const Value* iterable : call.positional()) {
    if (zipped.parts.emplace_back(iterate(emitter, iterable)) == nullptr) return nullptr;
  }
  return !zipped.parts.empty() ? emitter.add(std::move(zipped)) : nullptr;
}

}  // namespace

const Value* call_iterator_function(Emitter& emitter, const Call& call) {
  PyObject* const callee = call.callee->object;
  if (callee == as_object(&PyEnum_Type)) return enumerate(emitter, call);
  if (callee == as_object(&PyZip_Type)) return zip(emitter, call);
  if (call.keywords != nullptr) return nullptr;
  if (callee == as_object(&PyRange_Type)) return make_range(emitter, call.args);
  if (call.args.size() != 1) return nullptr;
  if (callee == as_object(&PyReversed_Type)) return reverse(emitter, call.args[0]);
  return callee == LEGATO_HELPER("iter") ? iterate(emitter, call.args[0]) : nullptr;
}

void check_iterator(Emitter& emitter, const Value& iterator) {
  if (iterator.kind == Kind::kCursor) {
    require(length_of(emitter, *iterator.parts[0]) != kNoReg, "it iterates over an object of another type");
    return;
  }
  for (const Reg leaf : iterator.leaves) check_count(emitter, leaf);
  for (const Value* part : iterator.parts) check_iterator(emitter, *part);
}

Condition is_exhausted(Emitter& emitter, const Value& iterator) {
  codegen::Builder& code = emitter.code;
  if (iterator.kind == Kind::kEnumerate) return is_exhausted(emitter, *iterator.parts[0]);
  if (iterator.kind == Kind::kCursor) return !less(iterator.leaves[0], length_of(emitter, *iterator.parts[0]));
  if (iterator.kind == Kind::kCounter) {
    const Reg next = iterator.leaves[0];
    const Reg stop = iterator.leaves[1];
    const Condition goes_down = less(iterator.leaves[2], code.integer(0));
    return !less(code.select(goes_down, stop, next), code.select(goes_down, next, stop));
  }
  Reg any = code.truth(is_exhausted(emitter, *iterator.parts[0]));
  for (const Value* part : Values(iterator.parts).subspan(1)) {
    const Reg is_done = code.truth(is_exhausted(emitter, *part));
    if (iterator.is_strict) emitter.exit_if(!equal(is_done, any));
    any = code.compute(Op::kOr, any, is_done);
  }
  return code.is_nonzero(any);
}

const Value* take_next(Emitter& emitter, const Value*& iterator) {
  codegen::Builder& code = emitter.code;
  Value after = *iterator;
  std::vector<const Value*> items;
  if (!after.leaves.empty()) {
    const Reg count = after.leaves[0];
    items.push_back(after.kind == Kind::kCursor ? item_at(emitter, *after.parts[0], count) : emitter.python_int(count));
    after.leaves[0] = code.add(count, after.kind == Kind::kCounter ? after.leaves[2] : code.integer(1));
  }
  const bool gives_tuples = after.kind == Kind::kEnumerate || after.kind == Kind::kZip;
  for (size_t i = 0; gives_tuples && i < after.parts.size(); ++i) items.push_back(take_next(emitter, after.parts[i]));
  iterator = emitter.add(std::move(after));
  return gives_tuples ? emitter.pack(Kind::kTuple, items) : items[0];
}

}  // namespace legato::loops
