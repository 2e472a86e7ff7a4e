// What a back end is: which statements it accepts, and how it compiles a region to something callable.
//
//   Subgraph ─compile─► Compilation ─bind─► Executable ─run─► the region's outputs
//
// Any of these methods may refuse by throwing a `std::exception` whose text is the reason that `explain` shows. All are
// called with the GIL held, and other threads may be in the same object whenever it is released.
#pragma once

#include <map>
#include <optional>

#include "region/signature.h"

namespace legato::region {

// Where no region may go on. Each place is a statement of the graph's body, and comes with its reason.
struct Cuts {
  std::map<uint32_t, std::string> left;    // these statements are left to replay
  std::map<uint32_t, std::string> before;  // these statements may begin a region, but join none
};

// Looks at one graph's statements in order.
class Acceptor {
 public:
  struct Verdict {
    Extent::Part part = Extent::Part::kBody;
    const char* refusal = nullptr;  // if there is one, the statement is left to replay
    bool is_foreign = false;        // another framework's back end may know a better reason
  };

  virtual ~Acceptor() = default;

  // Judges the statement `open.last`, which would join `open`. An empty extent only takes a statement of the body.
  virtual Verdict accept(Extent& open) = 0;
  // No more statements join the extent. If this adds to `cuts`, the search starts again with a new acceptor.
  virtual void close(Extent& extent, Cuts& cuts) = 0;
};

// What a run of an executable costs, by which `region/costs.h` decides whether to use it.
struct Estimate {
  int calls = 0;     // of the framework, which the run still makes
  int64_t work = 0;  // in arithmetic operations
  bool has_large_product = false;
  bool saves_too_much = false;  // saving the inputs that it overwrites costs more than its kernels gain
  bool is_pure = false;         // its statements could run again, unnoticed
};

class Compilation;

// A compilation that is bound to one exact signature.
class Executable {
 public:
  struct Outcome {
    enum class Kind : uint8_t {
      kDone,
      kDeclined,  // before any real work was done
      kGaveUp,    // after work that is now lost
    };

    Kind kind = Kind::kDone;
    const char* reason = nullptr;
    uint32_t cut = 0;  // if this is past the region's first statement, the region must be cut in two before it
  };

  virtual ~Executable() = default;

  // Puts each value of the body that escapes in its slot. Unless it is done, nothing has changed, even if it throws.
  virtual Outcome run(Arguments& arguments, const Site& site) const = 0;

  // These are read once, after `bind`.
  std::optional<Estimate> estimate;
  int64_t bytes = 0;
  // The region layer sets this, so an executable may point into its compilation.
  std::shared_ptr<Compilation> compilation;
};

// A subgraph that is compiled for the kinds of one signature, and may serve many sizes.
class Compilation {
 public:
  virtual ~Compilation() = default;

  // The arguments have the kinds that it was compiled for. It gives null unless it serves their sizes and numbers too.
  // This is never rationed or put off, so a back end whose ops can keep the GIL must run no Python here.
  virtual std::shared_ptr<Executable> bind(const Arguments& arguments) = 0;

  std::string listing;
  int64_t bytes = 0;  // read once, after `compile`
};

struct Request {
  const Site& site;
  const Arguments& arguments;
  // The compilations for the same kinds. None of them could be bound.
  std::vector<std::shared_ptr<Compilation>> earlier;
  // The back end sets the flag of each argument whose value it depends on, even if it then refuses. From then on that
  // value is a part of the subgraph's signatures. It is a number, or the count of a mask's truths.
  std::vector<bool> pinned;
  // If this is not empty, the back end may cut or give an earlier compilation, and must otherwise refuse with it.
  std::string prohibition;
  uint32_t splits;  // how many splits have led to the region
  // The back end may keep an object for the subgraph, which equal regions share, and one for this region alone.
  Ref& subgraph_notes;
  Ref& region_notes;
};

// With neither field, replay runs this call and the back end is asked again on the next.
struct Compiled {
  std::shared_ptr<Compilation> compilation;  // it may be an earlier one that can be bound now
  std::optional<Cuts> cuts;                  // the region must give way to its parts
};

struct Traits {
  std::string name;
  uint32_t fewest_ops = 1;       // in a region that is worth compiling, unless the user says otherwise
  bool differentiates = false;   // so its subgraphs say what happens to their values later
  bool compiles_slowly = false;  // a compile takes seconds, and only then is it known whether a region stays whole
  bool binds_new_sizes = true;   // if not, each new size costs a call of `compile`
};

// A back end for one framework, with its options.
class Backend {
 public:
  explicit Backend(Traits traits) : traits(std::move(traits)) {}
  virtual ~Backend() = default;

  // Equal back ends share the entries of the compile cache. This may run Python.
  virtual bool equals(const Backend& other) const = 0;

  virtual std::unique_ptr<Acceptor> acceptor(const graph::Graph& graph) const = 0;
  // Whether a constant is a tensor of its own, as a NumPy scalar can be. Such a constant is an input like any other.
  virtual bool takes_as_input(PyObject* /*constant*/) const { return false; }

  // The place of an operand that the back end never looks at, and that is thus no argument; or -1.
  virtual int unread_operand(PyObject* /*callee*/) const { return -1; }

  // These two are on the path of a hit, and run no Python. Each gives null, or why replay must run the call.
  // The first comes before the prologue, and adds the framework's state to the signature's kinds and to the context.
  virtual const char* describe_state(Arguments& arguments) = 0;
  // The second adds one argument to the signature, and locates it if it is a tensor.
  virtual const char* describe_argument(Arguments& arguments, size_t index, bool is_pinned) = 0;

  // Whether eager's ops would keep the GIL for these arguments, so that compiling must not let another thread in.
  virtual bool keeps_gil_in_eager(const Arguments& /*arguments*/) const { return false; }
  virtual Compiled compile(Request& request) = 0;
  // Why it compiles no more for a subgraph, or nothing.
  virtual std::string fault(const Ref& /*subgraph_notes*/) const { return {}; }

  const Traits traits;
};

using Backends = std::vector<std::shared_ptr<Backend>>;

// Inside a `catch (...)` around a back end's work: why that failed. No error stays set. One that is not about the
// statements, such as KeyboardInterrupt, is raised again when the interpreter next polls for signals.
std::string reason_for_failure() noexcept;

// The reasons that say nothing about the statements. They are short enough for a string to hold without allocating.
inline constexpr const char* kInterrupted = "interrupted";
inline constexpr const char* kOutOfMemory = "out of memory";

// The reasons that any back end may give.
inline constexpr const char* kNotPlain = "an operand is neither a plain tensor nor a plain number";
inline constexpr const char* kOtherMode = "autocast, tracing, a transform or a flag changes what the ops do";
inline constexpr const char* kLostMemory = "a tensor's memory is too small for it, or changed during the call";

}  // namespace legato::region
