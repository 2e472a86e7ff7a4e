// A segment's statements in SSA form.
//
// Every value that is not a constant has one register while the graph runs. A statement reads operands and defines
// at most one value. After it has succeeded, the values in its `releases` are dropped: a tensor goes when the eager
// program let go of it, not at its last use, because a catch-up hands what is left to the interpreter.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/object.h"
#include "graph/tensor_type.h"

namespace legato::graph {

// A register's index, or a constant's with the top bit set.
enum class ValueId : uint32_t {};
inline constexpr uint32_t kConstantBit = 1U << 31U;
inline constexpr ValueId kNoValue{~0U};
constexpr bool is_constant(ValueId id) { return (static_cast<uint32_t>(id) & kConstantBit) != 0; }
constexpr uint32_t index_of(ValueId id) { return static_cast<uint32_t>(id) & ~kConstantBit; }

inline constexpr uint32_t kNoStatement = ~0U;

struct Value {
  Ref type;           // the exact type that replay insists on; null where guards or a check cover it
  TensorType tensor;  // as recorded; replay promises none of it
  bool is_tensor = false;
  bool must_be_new = false;             // nothing else may hold it, since the segment gives it attributes
  uint32_t defined_by = kNoStatement;   // an index into the body; kNoStatement for an input
  uint32_t released_by = kNoStatement;  // likewise; kNoStatement if the exit needs it, and for an input
  ValueId same_as = kNoValue;           // an earlier value that this one must be (an in-place op returns its operand)
  int32_t length = -1;                  // for a list or a tuple that an op returns: the length that it must have
};

enum class Kind : uint8_t {
  kOp,      // callee(operands): a tensor op. It may raise, write or draw random numbers
  kState,   // callee(operands): a write to the framework's state, such as the grad mode
  kRead,    // callee(operands): a read of a tensor's metadata or of the framework's state
  kScalar,  // callee(operands): a pure function of Python numbers and strings
  kPack,    // a new list, tuple or slice of the operands; `callee` is its type
  kItem,    // item `index` of the list or tuple in operand 0
  kCheck,   // operand 0 must equal the constant in operand 1, by type and bits
  kIf,      // runs blocks[0] if operand 0 is true, else blocks[1]; its outputs take that block's results
  kWhile,   // see Block
};

struct Block;

struct Statement {
  Kind kind = Kind::kOp;
  bool writes = false;        // for kOp: it may change an operand, or the random state
  bool is_final = false;      // this call leaves a trace beyond its result, and so must never run twice
  ValueId result = kNoValue;  // a call without one must return None
  ValueId callee = kNoValue;
  uint32_t index = 0;
  Ref keywords;  // a tuple that names the last operands, or null
  std::vector<ValueId> operands;
  std::vector<ValueId> releases;
  std::vector<Block> blocks;
  std::vector<ValueId> outputs;  // of kIf and kWhile
};

// For kWhile the loop's variables are the statement's `outputs`, which start as its operands. blocks[0] has one
// result, the condition; while that is true blocks[1] runs, and its results are the variables' next values.
struct Block {
  std::vector<Statement> statements;
  std::vector<ValueId> results;
  bool never_ran = false;  // so it is empty, and to reach it is to leave the graph
};

struct Graph {
  std::vector<Ref> constants;  // numbers, strings, dtypes and callables, and lists, tuples and slices of those
  std::vector<Value> values;
  std::vector<ValueId> inputs;
  Block body;  // its results are what the segment's exit reads

  PyObject* constant(ValueId id) const { return constants[index_of(id)].get(); }
  // Null unless the statement has a callee, and that is a constant.
  PyObject* constant_callee(const Statement& statement) const {
    return statement.callee != kNoValue && is_constant(statement.callee) ? constant(statement.callee) : nullptr;
  }
  const Value& value(ValueId id) const { return values[index_of(id)]; }
  Value& value(ValueId id) { return values[index_of(id)]; }

  ValueId add_constant(PyObject* object) {
    constants.push_back(Ref::borrow(object));
    return ValueId{static_cast<uint32_t>(constants.size() - 1) | kConstantBit};
  }
  ValueId add_value(Value value = {}) {
    values.push_back(std::move(value));
    return ValueId{static_cast<uint32_t>(values.size() - 1)};
  }
};

std::string print(const Graph& graph);
std::string print(const Graph& graph, const Statement& statement);

}  // namespace legato::graph
