// Reads a graph from the text that `tensor::print` gives. Its sizes are constants.
#pragma once

#include <bit>
#include <sstream>

#include "tensor/graph.h"

namespace legato::tensor {

class IrReader {
 public:
  Graph read(const std::string& text) && {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      std::ranges::replace(line, ',', ' ');
      line_ = std::istringstream(line);
      if (skip("argument")) {
        const auto argument = next<int32_t>();
        expect("=");
        graph_.results.push_back({name(), argument});
        graph_.arguments = std::max(graph_.arguments, argument + 1);
      } else if (!line_.eof()) {
        definition();
      }
    }
    return std::move(graph_);
  }

 private:
  static constexpr int kNamedValues = 100;  // constants come after these

  template <class T>
  T next() {
    T value{};
    if (!(line_ >> value)) throw std::invalid_argument("cannot read " + line_.str());
    return value;
  }
  bool skip(const std::string& word) {
    if ((line_ >> std::ws).eof() || line_.str().compare(line_.tellg(), word.size(), word) != 0) return false;
    line_.ignore(std::ssize(word));
    return true;
  }
  void expect(const std::string& word) {
    if (!skip(word)) throw std::invalid_argument("expected " + word + " in " + line_.str());
  }
  std::string word() {
    std::string letters;
    for (line_ >> std::ws; std::isalnum(line_.peek()) != 0 || line_.peek() == '_';)
      letters += static_cast<char>(line_.get());
    return letters;
  }
  ValueId name() {
    expect("v");
    return next<ValueId>();
  }
  Dims numbers() {
    Dims dims;
    while (std::isdigit((line_ >> std::ws).peek()) != 0 || line_.peek() == '-') dims.push_back(next<int64_t>());
    return dims;
  }
  // From after its opening bracket.
  View place(DType dtype, ValueId value) {
    View view{row_major(dtype, numbers()), value};
    if (skip("by")) view.strides = numbers();
    if (skip("at")) view.offset = next<int64_t>();
    expect("]");
    return view;
  }

  View operand(const View& output) {
    if (skip("- ") || skip("-)")) {
      line_.unget();
      return {};
    }
    const bool is_detached = skip("detached");
    if ((line_ >> std::ws).peek() != 'v') {
      const auto index = static_cast<int32_t>(graph_.constants.size());
      graph_.constants.push_back(std::bit_cast<uint32_t>(next<float>()));
      return {*broadcast_to({DType::kFloat32}, output.sizes),
              graph_.add_value({Value::Origin::kConstant, index, {DType::kFloat32}})};
    }
    const ValueId value = name();
    View view = skip("[") ? place(graph_.values[value].layout.dtype, value) : View{graph_.values[value].layout, value};
    view.is_detached = is_detached;
    return view;
  }

  Op op() { return std::ranges::find(kPrimitives, word(), &Primitive::name)->op; }
  void read_into(Op& field) { field = op(); }
  void read_into(Ties& field) { field = static_cast<Ties>(std::ranges::find(kTiesNames, word()) - kTiesNames); }
  void read_into(Selection& field) {
    field = static_cast<Selection>(std::ranges::find(kSelectionNames, word()) - kSelectionNames);
  }
  void read_into(double& field) { field = std::stod(next<std::string>()); }
  void read_into(Window& w) {
    for (Window::Pair* pair : {&w.size, &w.stride, &w.dilation, &w.before, &w.after}) {
      for (int64_t& number : *pair) {
        number = next<int64_t>();
        line_.ignore();
      }
    }
  }
  template <class T>
  void read_into(T& field) {
    field = next<T>();
  }

  void definition() {
    const ValueId value = name();
    Node node;
    if (skip(":")) {
      const DType dtype = std::ranges::find(tensor::kDTypes, word(), &tensor::DTypeInfo::short_name)->dtype;
      expect("[");
      node.output = place(dtype, value);
      Layout& whole = graph_.values[value].layout = node.output;
      for (int axis = 0; axis < whole.rank(); ++axis)
        whole.sizes[axis] = whole.strides[axis] == 0 ? 1 : whole.sizes[axis];
    } else {
      expect("=");
      node.base = name();
      expect("with [");
      graph_.values[value].layout = graph_.values[node.base].layout;
      node.output = place(graph_.values[value].layout.dtype, value);
    }
    expect("=");
    if (skip("input")) {
      graph_.values[value] = {Value::Origin::kInput, graph_.arguments++, node.output};
    } else if (skip("undefined")) {
      graph_.values[value].origin = Value::Origin::kUndefined;
    } else {
      node.op = op();
      for (expect("("); !skip(")");) node.inputs.push_back(operand(node.output));
#define LEGATO_READ(type, name, otherwise) \
  if (skip(#name "=")) read_into(node.attributes.name);
      LEGATO_ATTRIBUTES(LEGATO_READ)
#undef LEGATO_READ
      graph_.nodes.push_back(std::move(node));
    }
  }

  Graph graph_{.values = std::vector<Value>(kNamedValues)};
  std::istringstream line_;
};

inline Graph read_ir(const std::string& text) { return IrReader().read(text); }

}  // namespace legato::tensor
