#include "loops/constructors.h"

#include <algorithm>

#include "loops/elementwise.h"
#include "loops/numbers.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

using enum Formula;

std::optional<Element> element_named(const Value* dtype, Element otherwise) {
  if (dtype == nullptr) return otherwise;
  if (dtype->kind != Kind::kConstant) return std::nullopt;
  if (const std::optional<Element> element = element_of_python_type(dtype->object)) return element;
  return adapter::elements.element_of(dtype->object);
}

// `zeros`, `ones` and `empty`, and each of those `_like`.
const Value* create(Emitter& emitter, std::string_view name, const Call& call) {
  const auto bound = call.bind({"", "dtype"});
  if (!bound || (*bound)[0] == nullptr) return nullptr;
  const Value* const first = materialize(emitter, (*bound)[0]);
  const bool is_like = name.ends_with("_like");
  const std::optional<Element> element = element_named((*bound)[1], is_like ? first->element : kFloat64);
  if (!element || (is_like && (first->kind != Kind::kArray || !first->is_ordered))) return nullptr;
  Regs sizes = to_regs(first->sizes());
  if (!is_like) {
    const Values given =
        first->kind == Kind::kTuple || first->kind == Kind::kDisplay ? Values(first->parts) : Values(&first, 1);
    if (given.empty() || !std::ranges::all_of(given, &Value::is_index)) return nullptr;
    for (const Value* size : given) {
      emitter.exit_if(!below(size->leaves[0], emitter.code.integer(kLargestSize)));
      sizes.push_back(size->leaves[0]);
    }
  }
  if (name.starts_with("empty")) return allocate(emitter, *element, sizes);
  return fill_new(emitter,
                  *cast(emitter, emitter.python_int(emitter.code.integer(name.starts_with("ones") ? 1 : 0)), *element),
                  sizes);
}

bool is_display(const Value& value) { return value.kind == Kind::kDisplay || value.kind == Kind::kTuple; }

// False unless the rows at each depth are equally long, and hold numbers of 8 bytes at the last.
bool flatten(const Value& value, std::span<const size_t> sizes, std::vector<const Value*>& numbers) {
  if (sizes.empty()) {
    numbers.push_back(&value);
    return value.kind == Kind::kNumber && (value.element == kFloat64 || value.element == kInt64);
  }
  const auto fits = [&](const Value* part) { return flatten(*part, sizes.subspan(1), numbers); };
  return is_display(value) && value.parts.size() == sizes[0] && std::ranges::all_of(value.parts, fits);
}

const Value* array_of_numbers(Emitter& emitter, const Value& rows) {
  codegen::Builder& code = emitter.code;
  std::vector<size_t> counts;
  Regs sizes;
  for (const Value* row = &rows; is_display(*row) && !row->parts.empty(); row = row->parts[0])
    sizes.push_back(code.integer(static_cast<Word>(counts.emplace_back(row->parts.size()))));
  std::vector<const Value*> numbers;
  if (counts.empty() || !flatten(rows, counts, numbers)) return nullptr;
  const Element element = std::ranges::count(numbers, kFloat64, &Value::element) > 0 ? kFloat64 : kInt64;
  const Value* const array = allocate(emitter, element, sizes);
  Reg address = array->address();
  for (const Value* number : numbers) {
    code.store({lane_of(element)}, address, convert(emitter, *number, element).real);
    address = code.add(address, code.integer(element.bytes));
  }
  return array;
}

const Value* identity(Emitter& emitter, const Value& size) {
  codegen::Builder& code = emitter.code;
  if (!size.is_index()) return nullptr;
  const Reg count = size.leaves[0];
  emitter.exit_if(!below(count, code.integer(kLargestSize)));
  const auto filler = [&](double value) { return *emitter.number(kFloat64, false, code.real(Lane::kF64, value)); };
  const Value* const matrix = fill_new(emitter, filler(0), {{count, count}});
  const Reg step = code.add(matrix->strides()[0], matrix->strides()[1]);
  copy(emitter, *view_of(emitter, *matrix, matrix->address(), {count}, {step}, true), filler(1));
  return matrix;
}

// Of vectors that have one element.
const Value* concatenate(Emitter& emitter, const Value& vectors) {
  codegen::Builder& code = emitter.code;
  const auto fits = [&](const Value* one) { return one->rank() == 1 && one->element == vectors.parts[0]->element; };
  if (!is_display(vectors) || vectors.parts.empty() || !std::ranges::all_of(vectors.parts, fits)) return nullptr;
  Reg total = code.integer(0);
  for (const Value* vector : vectors.parts) total = code.add(total, vector->sizes()[0]);
  const Value* const result = allocate(emitter, vectors.parts[0]->element, {&total, 1});
  Reg address = result->address();
  for (const Value* vector : vectors.parts) {
    copy(emitter, *view_of(emitter, *result, address, {vector->sizes()[0]}, {result->strides()[0]}, true), *vector);
    address = code.add(address, code.multiply(vector->sizes()[0], result->strides()[0]));
  }
  return result;
}

const Value* copy_as(Emitter& emitter, const Value* source, const Value* dtype) {
  const std::optional<Element> element = element_named(dtype, source->element);
  if (!source->has_axes() || !source->is_ordered || !element || !can_convert(source->element, *element)) return nullptr;
  return expression(emitter, kPositive, *element, {{cast(emitter, source, *element)}});
}

}  // namespace

const Value* call_constructor(Emitter& emitter, std::string_view name, const Call& call) {
  if (name.starts_with("zeros") || name.starts_with("ones") || name.starts_with("empty"))
    return create(emitter, name, call);
  const Values args = call.args;
  if (call.keywords != nullptr) return nullptr;
  if (args.size() == 2 && name == "astype" && !args[1]->is(Py_None)) return copy_as(emitter, args[0], args[1]);
  if (args.size() != 1) return nullptr;
  if (name == "copy" || (name == "array" && args[0]->has_axes())) return copy_as(emitter, args[0], nullptr);
  if (name == "array") return array_of_numbers(emitter, *args[0]);
  if (name == "eye" || name == "identity") return identity(emitter, *args[0]);
  return name == "concatenate" || name == "hstack" ? concatenate(emitter, *args[0]) : nullptr;
}

}  // namespace legato::loops
