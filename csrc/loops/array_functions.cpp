#include "loops/array_functions.h"

#include "loops/constructors.h"
#include "loops/elementwise.h"
#include "loops/library.h"
#include "loops/products.h"
#include "loops/sweeps.h"
#include "loops/totals.h"

namespace legato::loops {
namespace {

const Value* flip(Emitter& emitter, const Value* vector) {
  codegen::Builder& code = emitter.code;
  if (vector->rank() != 1) return nullptr;
  const Value& array = *materialize(emitter, vector);
  const Reg size = array.sizes()[0];
  const Reg last = code.add(array.address(), code.multiply(code.add(size, code.integer(-1)), array.strides()[0]));
  return view_of(emitter, array, last, {size}, {code.multiply(array.strides()[0], code.integer(-1))}, true);
}

const Value* to_python(Emitter& emitter, const Value& number) {
  if (number.kind != Kind::kNumber) return nullptr;
  const Element element = number.element.is_integer() ? kInt64 : number.element == kFloat32 ? kFloat64 : number.element;
  const Item item = convert(emitter, number, element);
  return emitter.number(element, true, item.real, item.imaginary);
}

// It makes an array of its first operand, so a number of Python's does not adapt to the bounds.
const Value* clip(Emitter& emitter, Values operands) {
  const Value* const first = operands[0]->is_python ? cast(emitter, operands[0], operands[0]->element) : operands[0];
  return apply_function(emitter, library::function("clip_loop"), {{first, operands[1], operands[2]}});
}

const Value* array_attribute(Emitter& emitter, const Value& array, PyObject* name) {
  codegen::Builder& code = emitter.code;
  const Regs sizes = to_regs(array.sizes());
  const Regs strides = to_regs(array.strides());
  if (name == LEGATO_NAME("T"))
    return view_of(emitter, array, array.address(), {sizes.rbegin(), sizes.rend()}, {strides.rbegin(), strides.rend()},
                   false);
  if (name == LEGATO_NAME("ndim")) return emitter.python_int(code.integer(array.rank()));
  if (name == LEGATO_NAME("dtype")) return emitter.constant(adapter::elements.dtype_of(array.element));
  if (name == LEGATO_NAME("shape") || name == LEGATO_NAME("size")) {
    std::vector<const Value*> shape;
    Reg count = code.integer(1);
    for (const Reg size : sizes) {
      shape.push_back(emitter.python_int(size));
      count = code.multiply(count, size);
    }
    return name == LEGATO_NAME("size") ? emitter.python_int(count) : emitter.pack(Kind::kTuple, shape);
  }
  if (array.element != kComplex || (name != LEGATO_NAME("real") && name != LEGATO_NAME("imag"))) return nullptr;
  Value reals = array;
  reals.element = kFloat64;
  return view_of(emitter, reals, code.add(array.address(), code.integer(name == LEGATO_NAME("imag") ? 8 : 0)), sizes,
                 strides, array.is_ordered);
}

}  // namespace

const Value* call_array_function(Emitter& emitter, std::string_view name, const Call& call) {
  if (const Value* total = call_total(emitter, name, call)) return total;
  if (const Value* made = call_constructor(emitter, name, call)) return made;
  const Values args = call.args;
  if (call.keywords != nullptr) return nullptr;
  if (name == "where") return where(emitter, args);
  if (args.size() == 3 && name == "clip") return clip(emitter, args);
  if (args.size() == 1 && name == "flip") return flip(emitter, args[0]);
  return args.size() == 1 && name == "item" ? to_python(emitter, *args[0]) : call_product(emitter, name, args);
}

const Value* numeric_attribute(Emitter& emitter, const Value* value, PyObject* name) {
  const bool is_number = value->kind == Kind::kNumber;
  if (is_number && value->element == kComplex && (name == LEGATO_NAME("real") || name == LEGATO_NAME("imag")))
    return emitter.number(kFloat64, value->is_python, value->leaves[name == LEGATO_NAME("real") ? 0 : 1]);
  if (value->element != kComplex && value->element != kBool && name == LEGATO_NAME("real")) return value;
  if (value->is_python) return nullptr;
  PyTypeObject* const type = is_number ? type_of_number(*value) : as_type(library::function("array_type"));
  PyObject* const found = _PyType_Lookup(type, name);
  if (found != nullptr && Py_IS_TYPE(found, &PyMethodDescr_Type))
    return emitter.pack(Kind::kMethod, {{emitter.constant(found), value}});
  return is_number ? nullptr : array_attribute(emitter, *materialize(emitter, value), name);
}

}  // namespace legato::loops
