// The module `legato.backends.native._primitives`, which lowering rules are written against. Its stub documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <limits>

#include "cpu/memory_pool.h"
#include "cpu/plan.h"
#include "lower/autograd.h"
#include "lower/python_size.h"
#include "lower/settings.h"
#include "lower/symbols.h"
#include "lower/table.h"
#include "region/cache.h"

namespace nb = nanobind;

namespace legato::python {
namespace {

using lower::Number;
using lower::RuleBuilder;
using lower::Symbol;
using tensor::Dims;
using tensor::require;
using tensor::Size;
using tensor::Tensor;
using Name = std::string_view;
using Pair = tensor::Window::Pair;

template <class T>
lower::Bindings::Class<T> class_of(const nb::class_<T>& bound) {
  return {as_type(bound.inc_ref().ptr()),
          [](T value) { return Ref::steal(nb::cast(std::move(value)).release().ptr()); },
          [](PyObject* object) { return nb::inst_ptr<T>(object); }};
}

Size size_from(nb::handle object) {
  constexpr int64_t kLimit = int64_t{1} << 40;
  const std::optional<Size> size = lower::size_in(object.ptr());
  require(size.has_value(), "a size is not a plain integer");
  require(*size > -kLimit && *size < kLimit, "a size is out of range");
  return *size;
}

Dims dims_from(nb::handle sequence) {
  require(PyTuple_Check(sequence.ptr()) || PyList_Check(sequence.ptr()), "sizes are not a list or a tuple");
  Dims dims;
  for (PyObject* item : items_of(sequence.ptr())) {
    require(!dims.full(), "a tensor has too many axes");
    dims.push_back(size_from(item));
  }
  return dims;
}

nb::object object_of(Ref object) { return nb::steal(object.release()); }

tensor::Op op_named(Name name) {
  const auto* found = std::ranges::find(tensor::kPrimitives, name, &tensor::Primitive::name);
  if (found == std::end(tensor::kPrimitives)) throw std::invalid_argument("there is no primitive " + std::string(name));
  return found->op;
}

template <class Choice>
Choice choice_named(std::span<const char* const> names, Name name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw std::invalid_argument("there is no choice " + std::string(name));
  return static_cast<Choice>(found - names.begin());
}

tensor::Ties ties_named(Name name) { return choice_named<tensor::Ties>(tensor::kTiesNames, name); }

tensor::OptionalTensor tensor_of(const Symbol* symbol) {
  return symbol != nullptr ? std::optional(symbol->tensor) : std::nullopt;
}

// A tensor converted to `dtype`, or a Python number as a tensor of it.
Tensor operand(RuleBuilder& context, nb::handle value, tensor::DType dtype) {
  tensor::Builder& builder = context.builder;
  if (const Symbol* symbol = lower::symbol_in(value.ptr()))
    return builder.promote(symbol->tensor, dtype, context.order);
  if (Number* number = lower::number_in(value.ptr())) {
    if (tensor::is_float(dtype) || tensor::is_half(dtype)) {
      if (!number->parameter) number->parameter = builder.input({tensor::DType::kFloat64});
      return builder.promote(*number->parameter, dtype, context.order);
    }
    number->pinned = true;
    value = number->value.get();
  }
  if (PyFloat_CheckExact(value.ptr())) {
    const double real = PyFloat_AS_DOUBLE(value.ptr());
    // Whether it is flushed to zero depends on the processor's mode at each call, so it is converted then.
    const bool is_subnormal = real != 0 && std::abs(real) < std::numeric_limits<float>::min();
    return is_subnormal && tensor::is_float(dtype)
               ? builder.promote(builder.constant(tensor::DType::kFloat64, real), dtype, context.order)
               : builder.constant(dtype, real);
  }
  // Frameworks differ on whether they round a longer integer to float64 first.
  constexpr int64_t kExactInDouble = int64_t{1} << 53;
  const auto require_exact = [&](auto whole) {
    const bool is_narrow = dtype == tensor::DType::kFloat32 || tensor::is_half(dtype);
    require(!is_narrow || (whole >= -kExactInDouble && whole <= kExactInDouble), "an integer is too long for a float");
  };
  if (const std::optional<Size> size = lower::size_in(value.ptr())) {
    require_exact(*size);
    return builder.size_as_tensor(dtype, *size);
  }
  int64_t whole = value.ptr() == Py_True ? 1 : 0;
  require(PyBool_Check(value.ptr()) || (PyLong_CheckExact(value.ptr()) && nb::try_cast(value, whole)),
          "an operand is neither a tensor nor a plain number");
  require_exact(whole);
  return builder.constant(dtype, whole);
}

tensor::DType computable(const RuleBuilder& context, tensor::DType dtype) {
  require(!context.stored_only.has(dtype), "there is no kernel for this type");
  return dtype;
}

Symbol map(RuleBuilder& context, Name name, Name type_name, const nb::args& values, Name ties) {
  const tensor::DType dtype = computable(context, lower::dtype_named(type_name));
  const tensor::Op op = op_named(name);
  std::array<Tensor, 3> operands;
  if (std::ssize(values) != tensor::info(op).arity)
    throw std::invalid_argument(std::string(name) + " takes another number of operands");
  for (size_t i = 0; i < values.size(); ++i) {
    operands[i] = operand(context, values[i], op == tensor::Op::kWhere && i == 0 ? tensor::DType::kBool : dtype);
  }
  return {context.builder.map(op, std::span(operands).first(values.size()), context.order, ties_named(ties))};
}

constexpr const char* kMixedWrites = "only some writes to one tensor move its version counter";

Symbol add_draw(RuleBuilder& context, const nb::tuple& generator, const tensor::Layout& layout,
                std::optional<uint64_t> limit, Ref call) {
  const Tensor drawn = context.builder.input(layout);
  if (!context.generator) context.generator.emplace(generator.ptr());
  context.draws.push_back({cpu::kOwnBases + context.builder.argument_of(drawn), layout, limit, std::move(call)});
  return {drawn};
}

tensor::DType type_of_draws(std::optional<uint64_t> limit) {
  return limit ? tensor::DType::kBool : tensor::DType::kFloat64;
}

Symbol draw(RuleBuilder& context, const nb::tuple& generator, nb::handle count, std::optional<uint64_t> limit) {
  return add_draw(context, generator, tensor::row_major(type_of_draws(limit), {size_from(count)}), limit, {});
}

Symbol draw_by(RuleBuilder& context, const nb::tuple& generator, const nb::tuple& call, const Symbol& like) {
  require(is_dense(like.tensor.layout), "only a dense tensor has a kernel");
  return add_draw(context, generator, like.tensor.layout, {}, Ref::borrow(call.ptr()));
}

Symbol autocast(RuleBuilder& context, const Symbol& x, Name type_name, bool may_be_cached) {
  tensor::Builder& builder = context.builder;
  const tensor::DType dtype = lower::dtype_named(type_name);
  context.unsaved.push_back(x.tensor.storage);
  if (!x.is_cached || !may_be_cached) return {builder.convert(x.tensor, dtype, context.order)};
  require(context.has_cached_casts, "this release does not give autocast's copies of weights away");
  require(is_dense(x.tensor.layout) && !builder.is_written(x.tensor), "a weight has gaps, or has just been written");
  const auto known = std::ranges::find(context.casts, x.tensor.storage, &lower::Cast::source);
  if (known != context.casts.end()) return {known->copy};
  const Tensor copy =
      builder.input({dtype, x.tensor.layout.sizes, x.tensor.layout.strides}, builder.is_tracked(x.tensor));
  context.casts.push_back({x.tensor.storage, copy});
  return {copy};
}

nb::bytes draw_now(const nb::tuple& description, uint16_t count, std::optional<uint64_t> limit) {
  std::vector<double> drawn(count);
  const lower::Generator generator(description.ptr());
  lower::Generator::State state = generator.read();
  lower::draw(state, drawn.data(), count, limit);
  generator.write(state);
  return nb::bytes(drawn.data(), count * tensor::size_of(type_of_draws(limit)));
}

std::optional<Symbol> relaid(const Symbol& x, const std::optional<tensor::Layout>& layout) {
  if (!layout) return std::nullopt;
  return Symbol{x.tensor.with_layout(*layout)};
}

Dims positive_sizes(nb::handle shape) {
  const Dims sizes = dims_from(shape);
  require(std::ranges::all_of(sizes, [](Size size) { return size > 0; }) && sizes.product() < 1'000'000'000'000,
          "a size is out of range");
  return sizes;
}

bool overlap(const Symbol& a, const Symbol& b) {
  if (a.tensor.storage != b.tensor.storage) return false;
  const tensor::Span first = tensor::span_of(a.tensor.layout);
  const tensor::Span second = tensor::span_of(b.tensor.layout);
  const Size distance = b.tensor.offset - a.tensor.offset;
  if (distance == 0 && a.tensor.layout == b.tensor.layout) return false;
  return distance + second.low <= first.high && first.low <= distance + second.high;
}

void bind_symbols(nb::module_& module) {
  const auto symbol =
      nb::class_<Symbol>(module, "Tensor")
          .def_rw("is_scalar", &Symbol::is_scalar)
          .def_prop_rw(
              "input_type", [](const Symbol& x) { return nb::handle(x.input_type ? x.input_type.get() : Py_None); },
              [](Symbol& x, nb::handle type) { x.input_type = Ref::borrow(type.ptr()); }, nb::arg("type").none())
          .def_prop_ro("dtype", [](const Symbol& x) { return nb::handle(lower::dtype_object(x.tensor.layout.dtype)); })
          .def_prop_ro("ndim", [](const Symbol& x) { return x.tensor.layout.rank(); })
          .def_prop_ro("size", [](const Symbol& x) { return object_of(lower::to_python(x.tensor.layout.count())); })
          .def_prop_ro("shape", [](const Symbol& x) { return object_of(lower::to_python(x.tensor.layout.sizes)); })
          .def_prop_ro("strides", [](const Symbol& x) { return object_of(lower::to_python(x.tensor.layout.strides)); })
          .def_prop_ro("is_row_major", [](const Symbol& x) { return tensor::is_row_major(x.tensor.layout); })
          .def_prop_ro("is_dense", [](const Symbol& x) { return tensor::is_dense(x.tensor.layout); })
          .def("overlaps", overlap)
          .def("as_real", [](const Symbol& x) { return Symbol{as_real(x.tensor)}; })
          .def("as_complex", [](const Symbol& x) { return Symbol{as_complex(x.tensor)}; })
          .def("detached",
               [](const Symbol& x) {
                 Tensor detached = x.tensor;
                 detached.is_detached = true;
                 return Symbol{detached};
               })
          .def("shares_memory", [](const Symbol& a, const Symbol& b) { return a.tensor.storage == b.tensor.storage; })
          .def("reshaped",
               [](const Symbol& x, nb::handle shape) {
                 return relaid(x, tensor::reshaped(x.tensor.layout, positive_sizes(shape)));
               })
          .def("broadcast", [](const Symbol& x, nb::handle shape) {
            return relaid(x, tensor::broadcast_to(x.tensor.layout, positive_sizes(shape)));
          });
  const auto number =
      nb::class_<Number>(module, "Number")
          .def_prop_ro("kind",
                       [](const Number& x) {
                         return nb::handle(as_object(PyFloat_CheckExact(x.value.get()) ? &PyFloat_Type : &PyLong_Type));
                       })
          .def("pin", [](Number& x) {
            x.pinned = true;
            return object_of(lower::with_ints(x.value.get(), &Size::pin));
          });
  const auto absent =
      nb::class_<lower::Absent>(module, "Absent")
          .def("__init__", [](lower::Absent* self, Name dtype) { new (self) lower::Absent{lower::dtype_named(dtype)}; })
          .def_prop_ro("dtype", [](const lower::Absent& x) { return nb::handle(lower::dtype_object(x.dtype)); });
  lower::bindings.absent = class_of(absent);
  lower::bindings.symbol = class_of(symbol);
  lower::bindings.number = class_of(number);
}

void bind_layers(nb::class_<RuleBuilder>& builder) {
  const auto optional = [](const char* name) { return nb::arg(name).none(); };
  builder
      .def("arg_reduce", [](RuleBuilder& d, Name op,
                            const Symbol& x) { return Symbol{d.builder.arg_reduce(op_named(op), x.tensor)}; })
      .def("scan",
           [](RuleBuilder& d, Name op, const Symbol& x) { return Symbol{d.builder.scan(op_named(op), x.tensor)}; })
      .def("arg_sort",
           [](RuleBuilder& d, Name op, const Symbol& rows, nb::handle count, Name selection) {
             return Symbol{d.builder.arg_sort(op_named(op), rows.tensor, size_from(count),
                                              choice_named<tensor::Selection>(tensor::kSelectionNames, selection))};
           })
      .def("positions",
           [](RuleBuilder& d, const Symbol& mask, nb::handle likely) {
             const Size count = d.count_truths(mask.tensor, size_from(likely));
             const Tensor dense = d.builder.in_row_major(mask.tensor);
             const tensor::Layout flat = tensor::row_major(dense.layout.dtype, {dense.layout.count()});
             return Symbol{d.builder.positions(dense.with_layout(flat), count)};
           })
      .def("grouped_matmul",
           [](RuleBuilder& d, const Symbol& a, const Symbol& b, const Symbol& ends) {
             return Symbol{d.builder.grouped_matmul(a.tensor, b.tensor, ends.tensor)};
           })
      .def(
          "quantized_matmul",
          [](RuleBuilder& d, const Symbol& a, const Symbol& b, const Symbol* bias, const Symbol& sums,
             const Symbol& scales, double levels) {
            return Symbol{
                d.builder.quantized_matmul(a.tensor, b.tensor, tensor_of(bias), sums.tensor, scales.tensor, levels)};
          },
          nb::arg("a"), nb::arg("b"), optional("bias"), nb::arg("sums"), nb::arg("scales"), nb::arg("levels"))
      .def("nibble_matmul",
           [](RuleBuilder& d, const Symbol& a, const Symbol& b, const Symbol& scales) {
             return Symbol{d.builder.nibble_matmul(a.tensor, b.tensor, scales.tensor)};
           })
      .def("gather",
           [](RuleBuilder& d, const Symbol& table, const Symbol& indices, bool from_end, int64_t frozen_row) {
             return Symbol{d.builder.gather(table.tensor, indices.tensor, from_end, frozen_row)};
           })
      .def("scatter",
           [](RuleBuilder& d, const Symbol& rows, const Symbol& indices, nb::handle count) {
             return Symbol{d.builder.scatter(rows.tensor, indices.tensor, size_from(count))};
           })
      .def("softmax", [](RuleBuilder& d, const Symbol& x, bool logarithm,
                         double least) { return Symbol{d.builder.softmax(x.tensor, logarithm, least)}; })
      .def(
          "normalize",
          [](RuleBuilder& d, const Symbol& x, const Symbol* scale, const Symbol* shift, double epsilon) {
            return Symbol{d.builder.normalize(x.tensor, tensor_of(scale), tensor_of(shift), epsilon)};
          },
          nb::arg("x"), optional("scale"), optional("shift"), nb::arg("epsilon"))
      .def(
          "matmul",
          [](RuleBuilder& d, const Symbol& a, const Symbol& b, const Symbol* bias, bool takes_halves) {
            require(takes_halves || !is_half(a.tensor.layout.dtype), "there is no kernel for this type");
            return Symbol{d.builder.matmul(a.tensor, b.tensor, tensor_of(bias))};
          },
          nb::arg("a"), nb::arg("b"), optional("bias"), nb::arg("takes_halves") = false)
      .def(
          "attention",
          [](RuleBuilder& d, const Symbol& query, const Symbol& key, const Symbol& value, const Symbol* mask,
             double scale, bool causal) {
            return Symbol{d.builder.attention(query.tensor, key.tensor, value.tensor, tensor_of(mask), scale, causal)};
          },
          nb::arg("query"), nb::arg("key"), nb::arg("value"), optional("mask"), nb::arg("scale"), nb::arg("causal"))
      .def("pad",
           [](RuleBuilder& d, const Symbol& x, nb::handle before, nb::handle after, double value) {
             return Symbol{d.builder.pad(x.tensor, dims_from(before), dims_from(after), value)};
           })
      .def(
          "convolution",
          [](RuleBuilder& d, const Symbol& x, const Symbol& weight, const Symbol* bias, Pair stride, Pair dilation,
             Pair before, Pair after) {
            computable(d, x.tensor.layout.dtype);
            return Symbol{
                d.builder.convolution(x.tensor, weight.tensor, tensor_of(bias), {{}, stride, dilation, before, after})};
          },
          nb::arg("x"), nb::arg("weight"), optional("bias"), nb::arg("stride"), nb::arg("dilation"), nb::arg("before"),
          nb::arg("after"))
      .def("pool", [](RuleBuilder& d, Name op, const Symbol& x, Pair size, Pair stride, Pair dilation, Pair before,
                      Pair after, double divisor) {
        return Symbol{d.builder.pool(op_named(op), x.tensor, {size, stride, dilation, before, after}, divisor)};
      });
}

void bind_builder(nb::module_& module) {
  nb::class_<RuleBuilder> builder(module, "Builder", nb::dynamic_attr());
  builder.def("map", map, nb::arg(), nb::arg(), nb::arg("operands"), nb::arg("ties") = "shared")
      .def("empty",
           [](RuleBuilder& d, Name dtype, nb::handle shape) {
             return Symbol{d.builder.empty(tensor::row_major(lower::dtype_named(dtype), positive_sizes(shape)))};
           })
      .def("constants",
           [](RuleBuilder& d, Name dtype, const std::vector<double>& values) {
             return Symbol{d.builder.constants(lower::dtype_named(dtype), values)};
           })
      .def("is_new", [](RuleBuilder& d, const Symbol& x) { return d.builder.argument_of(x.tensor) < 0; })
      .def("is_written", [](RuleBuilder& d, const Symbol& x) { return d.builder.is_written(x.tensor); })
      .def("require_of_input",
           [](RuleBuilder& d, const Symbol& x, nb::handle read, nb::handle expected) {
             d.tests.push_back({x.tensor.storage, Ref::borrow(read.ptr()), Ref::borrow(expected.ptr())});
           })
      .def_prop_ro("recorded_dtype",
                   [](const RuleBuilder& d) {
                     return nb::handle(d.recorded_dtype ? lower::dtype_object(*d.recorded_dtype) : Py_None);
                   })
      .def("autocast", autocast)
      .def("note_unsaved", [](RuleBuilder& d, const Symbol& x) { d.unsaved.push_back(x.tensor.storage); })
      .def("draw_by", draw_by)
      .def("is_tracked", [](RuleBuilder& d, const Symbol& x) { return d.builder.is_tracked(x.tensor); })
      .def("assign_unversioned",
           [](RuleBuilder& d, const Symbol& to, const Symbol& from) {
             require(!d.builder.is_written(to.tensor) || d.unversioned.contains(to.tensor.storage), kMixedWrites);
             d.unversioned.insert(to.tensor.storage);
             d.builder.assign(to.tensor, from.tensor);
           })
      .def("note_lists", [](RuleBuilder& d) { d.has_lists = true; })
      .def("draw", draw, nb::arg(), nb::arg(), nb::arg().none())
      .def("iota", [](RuleBuilder& d, nb::handle count) { return Symbol{d.builder.iota(size_from(count))}; })
      .def("view",
           [](RuleBuilder& d, const Symbol& x, nb::handle shape, nb::handle strides, nb::handle offset) {
             return Symbol{d.builder.view(x.tensor, dims_from(shape), dims_from(strides), size_from(offset))};
           })
      .def("copy",
           [](RuleBuilder& d, const Symbol& x, Name dtype, bool row_major) {
             return Symbol{d.builder.convert(x.tensor, lower::dtype_named(dtype),
                                             row_major ? tensor::Order::kRowMajor : d.order)};
           })
      .def("assign",
           [](RuleBuilder& d, const Symbol& to, nb::handle value) {
             require(!d.unversioned.contains(to.tensor.storage), kMixedWrites);
             const Symbol* from = lower::symbol_in(value.ptr());
             d.builder.assign(to.tensor, from != nullptr ? from->tensor : operand(d, value, to.tensor.layout.dtype));
           })
      .def("fill_where",
           [](RuleBuilder& d, const Symbol& to, const Symbol& mask, nb::handle value) {
             require(!d.unversioned.contains(to.tensor.storage), kMixedWrites);
             d.builder.fill_where(to.tensor, mask.tensor, operand(d, value, computable(d, to.tensor.layout.dtype)));
           })
      .def("put",
           [](RuleBuilder& d, const Symbol& tables, const Symbol& indices, const Symbol& rows, Name combiner) {
             require(!d.unversioned.contains(tables.tensor.storage), kMixedWrites);
             d.builder.put(tables.tensor, indices.tensor, rows.tensor, op_named(combiner));
           })
      .def("reduce", [](RuleBuilder& d, Name op, const Symbol& x, unsigned axes, bool row_major, Name ties) {
        computable(d, x.tensor.layout.dtype);
        return Symbol{d.builder.reduce(op_named(op), x.tensor, axes, row_major ? tensor::Order::kRowMajor : d.order,
                                       ties_named(ties))};
      });
  bind_layers(builder);
  lower::bindings.rule_builder = class_of(builder);
}

void translate(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const tensor::Unsupported& refusal) {
    PyErr_SetString(lower::bindings.declined, refusal.what());
  }
}

}  // namespace

void bind_native(nb::module_& /*core*/) {
  lower::read_settings();
  nb::set_leak_warnings(false);  // tables, and with them these types, live as long as the process
  nb::register_exception_translator(translate);
  constexpr const char* kName = "legato.backends.native._primitives";
  auto module = nb::borrow<nb::module_>(PyImport_AddModule(kName));
  if (!module) throw nb::python_error();
  lower::bindings.declined =
      checked(PyErr_NewException("legato.backends.native._primitives.Declined", nullptr, nullptr)).release();
  module.attr("Declined") = nb::handle(lower::bindings.declined);
  nb::enum_<tensor::Order>(module, "Order")
      .value("ROW_MAJOR", tensor::Order::kRowMajor)
      .value("FIRST_OPERAND", tensor::Order::kFirstOperand)
      .value("UNANIMOUS", tensor::Order::kUnanimous);
  module.attr("Size") = nb::handle(as_object(lower::size_type()));
  const nb::dict dtypes;
  for (const tensor::DTypeInfo& row : tensor::kDTypes) {
    if (row.dtype != tensor::DType::kOther) dtypes[row.name] = tensor::kind_name(row.kind);
  }
  module.attr("DTYPES") = dtypes;
  bind_symbols(module);
  bind_builder(module);
  module.def("draw_now", draw_now, nb::arg(), nb::arg(), nb::arg().none());
  module.attr("node_forward") = object_of(lower::Engine::forward_function());
  module.attr("node_backward") = object_of(lower::backward_method());
  module.attr("plain_backward") = object_of(lower::plain_backward_function());
  module.def("backward_runs", [] { return lower::backward_runs; });
  module.def("plan_bytes", [] { return region::CacheEntry::total_bytes; });
  module.def("pooled_bytes", cpu::pooled_bytes);
  module.def("limit_plans", [](int64_t bytes) { return std::exchange(region::CacheEntry::most_bytes, bytes); });
  module.attr("instruction_set") = lower::settings().kernels->name;
}

}  // namespace legato::python
