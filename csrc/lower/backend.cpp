#include "lower/backend.h"

#include "base/values.h"
#include "lower/acceptor.h"
#include "lower/lowered.h"

namespace legato::lower {
namespace {

using region::Arguments;

bool describe(const std::vector<Table::Test>& tests, region::Signature& signature) {
  for (const Table::Test& test : tests) {
    const Ref state = call(test.read, test.arguments);
    if (test.expected == Py_Ellipsis) {
      signature.kinds.push_back(region::word_of(state.get()));
    } else if (!same_value(test.expected, state.get())) {
      return false;
    }
  }
  return true;
}

class NativeBackend final : public region::Backend {
 public:
  explicit NativeBackend(const Table& table) : Backend({.name = "native"}), table_(table) {}

  bool equals(const Backend& other) const override {
    const auto* same = dynamic_cast<const NativeBackend*>(&other);
    return same != nullptr && &same->table_ == &table_;
  }

  std::unique_ptr<region::Acceptor> acceptor(const graph::Graph& graph) const override {
    return make_acceptor(graph, table_);
  }

  bool takes_as_input(PyObject* constant) const override { return is_tensor(constant); }

  int unread_operand(PyObject* callee) const override { return table_.entry(callee).unread_operand; }

  const char* describe_state(Arguments& arguments) override {
    arguments.context.tracks_gradients = table_.is_tracking_gradients();
    if (!describe(table_.context, arguments.signature)) return region::kOtherMode;
    arguments.context.autocasts = table_.is_autocasting();
    if (arguments.context.autocasts && !describe(table_.autocast_context, arguments.signature))
      return region::kOtherMode;
    if (arguments.context.tracks_gradients && !describe(table_.tracking_context, arguments.signature))
      return "autograd looks for anomalies";
    const std::optional<unsigned> watched = table_.watched_errors();
    arguments.context.watched_errors = watched.value_or(0);
    return watched ? nullptr : "underflow is watched";
  }

  const char* describe_argument(Arguments& arguments, size_t index, bool is_pinned) override {
    if (index == 0) prefetch(arguments);
    PyObject* object = arguments[index];
    region::Signature& signature = arguments.signature;
    if (!is_tensor(object)) return signature.add_data(object, is_pinned) ? nullptr : region::kNotPlain;
    adapter::Memory memory;
    if (!adapter::view_memory(object, memory) || !table_.can_read(object, memory.layout.dtype))
      return "a tensor is not plain memory on the CPU";
    arguments.locations[index] = {memory.data, memory.writable};
    add_tensor(signature, object, memory, flags_of(table_, arguments.context, object), is_pinned);
    return nullptr;
  }

  bool keeps_gil_in_eager(const Arguments& arguments) const override {
    return std::ranges::all_of(arguments.subgraph.arguments, [&](int32_t slot) {
      adapter::Memory memory;
      return !adapter::view_memory(arguments.values[slot], memory) ||
             memory.layout.count() <= table_.most_atomic_elements;
    });
  }

  region::Compiled compile(region::Request& request) override { return lower_region(table_, request); }

 private:
  bool is_tensor(PyObject* object) const { return table_.owns(as_object(Py_TYPE(object))); }

  // A large model's weights have pushed all else out of the caches.
  void prefetch(const Arguments& arguments) const {
    constexpr size_t kFewestArguments = 64;
    for (size_t i = 0; arguments.size() >= kFewestArguments && i < arguments.size(); ++i) {
      if (is_tensor(arguments[i])) table_.storages.prefetch(arguments[i]);
    }
  }

  const Table& table_;
};

}  // namespace

region::Backends native_backends(const graph::Graph& graph) {
  std::vector<PyObject*> types;
  std::vector<const Table*> tables;
  region::Backends backends;
  for (const graph::Value& value : graph.values) {
    if (!value.is_tensor || !value.tensor.on_cpu || !value.type) continue;
    if (std::ranges::find(types, value.type.get()) != types.end()) continue;
    types.push_back(value.type.get());
    const Table* table = Table::of(as_type(value.type.get()));
    if (table == nullptr || std::ranges::find(tables, table) != tables.end()) continue;
    tables.push_back(table);
    backends.push_back(std::make_shared<NativeBackend>(*table));
  }
  return backends;
}

}  // namespace legato::lower
