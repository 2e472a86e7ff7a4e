#include "region/compiler.h"

#include <stdexcept>
#include <unordered_map>

#include "adapter/memory.h"
#include "base/interruptions.h"
#include "base/scope.h"
#include "base/values.h"
#include "compat/concurrency.h"
#include "region/graph_view.h"

namespace legato::region {
namespace {

Ref call_python(const char* function, std::initializer_list<PyObject*> args) {
  return call(imported("legato.backends.regions", function).get(), args);
}

int32_t to_index(PyObject* number) { return static_cast<int32_t>(checked_status(PyLong_AsSsize_t(number))); }
Ref to_string(const std::string& text) { return checked(PyUnicode_FromString(text.c_str())); }

Ref tuple_of(const Arguments& arguments) {
  SmallVector<PyObject*, 16> objects;
  for (size_t i = 0; i < arguments.size(); ++i) objects.push_back(arguments[i]);
  return make_tuple(objects);
}

// Copies a subgraph's body from its site, as a graph whose registers are the slots. The graph's inputs are the
// arguments, and its results the outputs.
class BodyCopier {
 public:
  BodyCopier(const Subgraph& subgraph, const Site& site) : subgraph_(subgraph), site_(site) {
    for (uint32_t slot = 0; slot < site.values.size(); ++slot) slots_[site.values[slot]] = slot;
  }

  graph::Graph copy() && {
    for (const graph::ValueId id : site_.values) {
      graph::Value value = graph::is_constant(id) ? graph::Value{} : site_.graph.value(id);
      renumber(value.same_as);
      copy_.add_value(std::move(value));
    }
    for (const int32_t slot : subgraph_.arguments) copy_.inputs.push_back(graph::ValueId{static_cast<uint32_t>(slot)});
    const auto statements = site_.graph.body.statements.begin();
    copy_.body.statements.assign(statements + site_.extent.first, statements + site_.extent.last);
    for (const auto& [slot, id] : site_.outputs) copy_.body.results.push_back(id);
    renumber(copy_.body);
    return std::move(copy_);
  }

 private:
  // A value that the region does not know becomes no value.
  void renumber(graph::ValueId& id) {
    if (id == graph::kNoValue) return;
    if (graph::is_constant(id)) {
      id = copy_.add_constant(site_.graph.constant(id));
    } else {
      id = slots_.contains(id) ? graph::ValueId{slots_[id]} : graph::kNoValue;
    }
  }

  void renumber(graph::Block& block) {
    const auto is_of_body = [&](graph::ValueId id) { return subgraph_.slots[slots_.at(id)].role == Slot::Role::kBody; };
    std::erase_if(block.statements,
                  [&](const graph::Statement& statement) { return can_run_ahead(site_.graph, statement, is_of_body); });
    for (graph::Statement& statement : block.statements) {
      renumber(statement.callee);
      renumber(statement.result);
      for (auto* ids : {&statement.operands, &statement.outputs, &statement.releases}) {
        for (graph::ValueId& id : *ids) renumber(id);
      }
      std::erase(statement.releases, graph::kNoValue);
      for (graph::Block& nested : statement.blocks) renumber(nested);
    }
    for (graph::ValueId& id : block.results) renumber(id);
  }

  const Subgraph& subgraph_;
  const Site& site_;
  std::unordered_map<graph::ValueId, uint32_t> slots_;
  graph::Graph copy_;
};

// A `legato.backends.graph.Subgraph`.
Ref python_subgraph(const Subgraph& subgraph, const Site& site) {
  const auto slots_with = [&](bool Slot::Later::* flag) {
    Ref found = checked(PySet_New(nullptr));
    for (Py_ssize_t slot = 0; slot < std::ssize(subgraph.slots); ++slot) {
      if (subgraph.slots[slot].later.*flag) checked_status(PySet_Add(found.get(), integer(slot).get()));
    }
    return found;
  };
  return call(imported("legato.backends.graph", "Subgraph").get(),
              {to_python(BodyCopier(subgraph, site).copy()).get(), slots_with(&Slot::Later::is_exposed).get(),
               slots_with(&Slot::Later::is_read).get(), slots_with(&Slot::Later::is_written).get()});
}

struct PythonCompilation final : Compilation {
  PythonCompilation(Ref compilation, bool binds_new_sizes)
      : object(std::move(compilation)),
        is_reentrant(attribute(object.get(), "is_reentrant").get() == Py_True),
        binds_new_sizes(binds_new_sizes) {
    listing = text_of(attribute(object.get(), "listing").get());
    listing.erase(0, listing.find_first_not_of('\n'));
    listing.erase(listing.find_last_not_of('\n') + 1);
    listing += '\n';
  }

  std::shared_ptr<Executable> bind(const Arguments& arguments) override;

  Ref object;  // a `legato.backends.compiler.Compilation`
  bool is_reentrant;
  bool binds_new_sizes;
  bool is_running = false;
  // The latest trace has already worked out the routine for its own signature.
  std::vector<int64_t> traced_signature;
  Ref traced_routine;
};

// Makes the calls of a `legato.backends.regions.Routine`, as the steps of a subgraph whose first slots are the
// region's.
class PythonExecutable final : public Executable {
 public:
  PythonExecutable(PyObject* routine, PythonCompilation& owner, const Arguments& arguments) : owner_(owner) {
    const auto unless_none = [](PyObject* object) { return Ref::borrow(object != Py_None ? object : nullptr); };
    routine_.slots.resize(to_index(attribute(routine, "slot_count").get()));
    const Ref steps = attribute(routine, "steps");
    for (PyObject* item : items_of(steps.get())) {
      const Args fields = items_of(item);
      const graph::Kind kind = fields[0] != Py_None ? graph::Kind::kOp : graph::Kind::kCheck;
      Step step{Operation(kind, unless_none(fields[0]), unless_none(fields[2])), {}, to_index(fields[3])};
      for (PyObject* operand : items_of(fields[1])) {
        const bool is_constant = PyTuple_Check(operand);
        step.operands.push_back(is_constant ? static_cast<int32_t>(routine_.slots.size()) : to_index(operand));
        if (is_constant) routine_.slots.push_back({.constant = Ref::borrow(items_of(operand)[0])});
      }
      routine_.steps.push_back(std::move(step));
    }
    const Ref written = attribute(routine, "written");
    for (PyObject* index : items_of(written.get())) written_.push_back(to_index(index));
    for (size_t i = 0; i < arguments.size() && !written_.empty(); ++i)
      argument_bytes_.push_back(adapter::bytes_of(arguments[i]));
  }

  Outcome run(Arguments& arguments, const Site& site) const override {
    constexpr Outcome kDeclined{Outcome::Kind::kDeclined};
    if (owner_.is_running || writes_shared_memory(arguments)) return kDeclined;
    owner_.is_running = !owner_.is_reentrant;
    const AtExit finish([&] { owner_.is_running = false; });
    Values own(routine_);
    for (const int32_t slot : arguments.subgraph.arguments) own.borrow(slot, arguments.values[slot]);
    try {
      if (!std::ranges::all_of(routine_.steps, [&](const Step& step) { return own.perform(step); })) return kDeclined;
    } catch (const PythonError&) {
      if (is_interrupted()) throw;
      const Ref error = take_error();
      call(attribute(owner_.object.get(), "blame").get(), {error.get(), tuple_of(arguments).get()});
      return kDeclined;
    }
    for (const auto& [slot, id] : site.outputs) {
      if (arguments.subgraph.slots[slot].role != Slot::Role::kBody) continue;
      LEGATO_ASSERT(own[slot] != nullptr);
      arguments.values.set(slot, Ref::borrow(own[slot]));
    }
    return {};
  }

 private:
  // A write lands after the program has run, so the program would not see it through another argument.
  bool writes_shared_memory(const Arguments& arguments) const {
    const auto begin = [&](size_t i) { return reinterpret_cast<uintptr_t>(arguments.locations[i].data); };
    const auto end = [&](size_t i) { return begin(i) + argument_bytes_[i]; };
    for (const size_t own : written_) {
      for (size_t other = 0; other < arguments.size(); ++other) {
        if (other != own && begin(other) < end(own) && begin(own) < end(other)) return true;
      }
    }
    return false;
  }

  PythonCompilation& owner_;
  Subgraph routine_;
  std::vector<size_t> written_;
  std::vector<size_t> argument_bytes_;
};

std::shared_ptr<Executable> PythonCompilation::bind(const Arguments& arguments) {
  Ref routine = none();
  if (arguments.signature.equals(traced_signature) && traced_routine) {
    routine = traced_routine;
  } else if (binds_new_sizes) {
    const compat::Unmasked interruptible;
    routine = call_python("bind", {object.get(), tuple_of(arguments).get()});
  }
  return routine.get() != Py_None ? std::make_shared<PythonExecutable>(routine.get(), *this, arguments) : nullptr;
}

using Refusals = std::unordered_map<uint32_t, std::string>;

class CompilerAcceptor final : public Acceptor {
 public:
  CompilerAcceptor(const graph::Graph& graph, const Refusals& refusals) : graph_(graph), refusals_(refusals) {}

  Verdict accept(Extent& open) override {
    if (const auto found = refusals_.find(open.last); found != refusals_.end())
      return {.refusal = found->second.c_str()};
    open.computes = true;
    const auto is_of_body = [&](graph::ValueId id) { return open.defines_in_body(graph_, id); };
    const bool in_prologue = can_run_ahead(graph_, graph_.body.statements[open.last], is_of_body);
    return {in_prologue ? Extent::Part::kPrologue : Extent::Part::kBody};
  }

  // A pack stays with its op, which comes after it.
  void close(Extent& extent, Cuts& /*cuts*/) override {
    const std::vector<graph::Statement>& statements = graph_.body.statements;
    if (extent.last == statements.size()) return;
    for (; !extent.parts.empty() && statements[extent.last - 1].kind == graph::Kind::kPack; --extent.last)
      extent.parts.pop_back();
  }

 private:
  const graph::Graph& graph_;
  const Refusals& refusals_;
};

// The positions in Python's cuts count the statements of the body.
Cuts cuts_in(PyObject* answer, const Site& site) {
  std::vector<uint32_t> body;
  for (uint32_t i = site.extent.first; i < site.extent.last; ++i) {
    if (site.extent.parts[i - site.extent.first] == Extent::Part::kBody) body.push_back(i);
  }
  Cuts cuts;
  const Ref left = checked(PyDict_Items(attribute(answer, "left").get()));
  for (PyObject* pair : items_of(left.get()))
    cuts.left[body.at(to_index(items_of(pair)[0]))] = text_of(items_of(pair)[1]);
  const Ref before = attribute(answer, "before");
  for (PyObject* position : items_of(before.get())) {
    uint32_t cut = body.at(to_index(position));
    while (cut > site.extent.first + 1 && site.graph.body.statements[cut - 1].kind == graph::Kind::kPack) --cut;
    cuts.before[cut] = "a tensor that tracks gradients is also handed out";
  }
  return cuts;
}

bool is_plain_data(PyObject* object) {
  return has_parts(object) ? std::ranges::all_of(parts_of(object), is_plain_data) : is_atom(object);
}

class CompilerBackend final : public Backend {
 public:
  CompilerBackend(PyObject* compiler, PyObject* state_reads, PyObject* refusals)
      : Backend({.name = text_of(attribute(compiler, "name").get()),
                 .fewest_ops = static_cast<uint32_t>(to_index(attribute(compiler, "fewest_ops").get())),
                 .differentiates = true,
                 .compiles_slowly = true,
                 .binds_new_sizes = attribute(compiler, "binds_new_sizes").get() == Py_True}),
        compiler_(Ref::borrow(compiler)),
        flag_reads_(attribute(compiler, "flag_reads")),
        state_reads_(Ref::borrow(state_reads)) {
    for (PyObject* pair : items_of(refusals)) refusals_[to_index(items_of(pair)[0])] = text_of(items_of(pair)[1]);
  }

  bool equals(const Backend& other) const override {
    const auto* same = dynamic_cast<const CompilerBackend*>(&other);
    return same != nullptr &&
           checked_status(PyObject_RichCompareBool(compiler_.get(), same->compiler_.get(), Py_EQ)) != 0;
  }

  std::unique_ptr<Acceptor> acceptor(const graph::Graph& graph) const override {
    return std::make_unique<CompilerAcceptor>(graph, refusals_);
  }

  const char* describe_state(Arguments& arguments) override {
    for (PyObject* state_read : items_of(state_reads_.get())) {
      const Args fields = items_of(state_read);
      const Ref answer = checked(invoke(fields[0], items_of(fields[1]), nullptr));
      const bool is_taken = fields[2] == Py_Ellipsis ? add_object(answer.get(), arguments.signature)
                                                     : same_value(fields[2], answer.get());
      if (!is_taken) return kOtherMode;
    }
    return nullptr;
  }

  // A tensor counts by its dtype, device, flags, sizes and strides, and all plain data by its value.
  const char* describe_argument(Arguments& arguments, size_t index, bool /*is_pinned*/) override {
    PyObject* object = arguments[index];
    Signature& signature = arguments.signature;
    arguments.locations[index] = {};
    if (!adapter::is_tensor(object)) {
      const bool is_added =
          signature.add_data(object, true) || (is_plain_data(object) && add_object(object, signature));
      return is_added ? nullptr : kNotPlain;
    }
    DLTensor tensor;
    if (!adapter::export_tensor(object, tensor) || (tensor.ndim > 0 && tensor.strides == nullptr)) return kNotPlain;
    int64_t flags = 0;
    for (PyObject* read : items_of(flag_reads_.get()))
      flags = 2 * flags + (checked(invoke(read, {&object, 1}, nullptr)).get() == Py_True ? 1 : 0);
    signature.kinds.push_back(kTensorTag);
    signature.kinds.push_back((((flags * 256 + tensor.dtype.code) * 256 + tensor.dtype.bits) * 256) + tensor.ndim);
    signature.kinds.push_back(int64_t{tensor.device.device_id} * 256 + tensor.device.device_type);
    const std::span<const int64_t> strides(tensor.strides, tensor.ndim);
    signature.sizes.append({tensor.shape, strides.size()});
    signature.sizes.append(strides);
    arguments.locations[index] = {static_cast<char*>(tensor.data) + tensor.byte_offset, true};
    return std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; }) ? kNotPlain : nullptr;
  }

  Compiled compile(Request& request) override {
    // Neither framework can trace in two threads at once, so a thread that comes second replays meanwhile.
    static bool is_busy = false;
    if (std::exchange(is_busy, true)) return {};
    const AtExit finish([] { is_busy = false; });
    const compat::Unmasked interruptible;
    if (!request.subgraph_notes) request.subgraph_notes = python_subgraph(request.arguments.subgraph, request.site);
    if (!request.region_notes) request.region_notes = call_python("SeenSizes", {});
    const auto object_of = [](const auto& one) { return static_cast<PythonCompilation&>(*one).object.get(); };
    SmallVector<PyObject*, 8> earlier;
    for (const std::shared_ptr<Compilation>& one : request.earlier) earlier.push_back(object_of(one));
    const Ref answer =
        call_python("compile_region", {compiler_.get(), request.subgraph_notes.get(), tuple_of(request.arguments).get(),
                                       request.region_notes.get(), make_tuple(earlier).get(),
                                       to_string(request.prohibition).get(), integer(request.splits).get()});
    if (answer.get() == Py_None) return {};
    if (PyUnicode_Check(answer.get())) throw std::runtime_error(text_of(answer.get()));
    if (!PyTuple_Check(answer.get())) return {.cuts = cuts_in(answer.get(), request.site)};

    Ref object = attribute(answer.get(), "compilation");
    const auto known = std::ranges::find(request.earlier, object.get(), object_of);
    auto compilation = known != request.earlier.end()
                           ? std::static_pointer_cast<PythonCompilation>(*known)
                           : std::make_shared<PythonCompilation>(std::move(object), traits.binds_new_sizes);
    compilation->traced_signature = request.arguments.signature.words();
    compilation->traced_routine = answer;
    return {std::move(compilation)};
  }

  std::string fault(const Ref& subgraph_notes) const override {
    const Ref text = subgraph_notes ? attribute(subgraph_notes.get(), "fault") : none();
    return text.get() != Py_None ? text_of(text.get()) : "";
  }

 private:
  // These words are no addresses of types, with which `Signature::add_data` begins.
  static constexpr int64_t kTensorTag = 0;
  static constexpr int64_t kObjectTag = 1;

  // Data that words cannot hold, such as a string or a dtype, is known by its place among those that have been seen.
  bool add_object(PyObject* object, Signature& signature) {
    constexpr size_t kMostObjects = 256;
    size_t place = 0;
    while (place < objects_.size() && !same_value(objects_[place].get(), object)) ++place;
    if (place == kMostObjects) return false;
    if (place == objects_.size()) objects_.push_back(Ref::borrow(object));
    signature.kinds.push_back(kObjectTag);
    signature.kinds.push_back(static_cast<int64_t>(place));
    return true;
  }

  Ref compiler_;
  Ref flag_reads_;
  Ref state_reads_;    // a tuple of `legato.backends.compiler.StateRead`
  Refusals refusals_;  // by the statements of the graph that it was made for
  std::vector<Ref> objects_;
};

}  // namespace

Backends compiler_backends(const graph::Graph& graph, PyObject* compiler) {
  const Ref answer = call_python("examine", {compiler, to_python(graph).get()});
  if (answer.get() == Py_None) return {};
  return {std::make_shared<CompilerBackend>(compiler, items_of(answer.get())[0], items_of(answer.get())[1])};
}

}  // namespace legato::region
