// What the turns of a captured loop keep from one to the next, so that a steady turn calls nothing but kernels: each
// region's executable with what is known of its arguments, and the small results, which later turns take again.
//
// A tensor is only kept while nothing but kernels has met it, so no view, version counter or graph can tell.
#pragma once

#include "adapter/memory.h"
#include "compat/concurrency.h"
#include "region/backend.h"

namespace legato::lower {

class Turns : NonCopyable {
 public:
  // For the one run of a graph that `owner` stands for. It is current on its thread for as long as it lives.
  explicit Turns(const void* owner) : owner_(owner), outer_(std::exchange(current_, this)) { ++alive_; }
  ~Turns() {
    current_ = outer_;
    --alive_;
  }

  // Null outside that run's loops.
  static Turns* of(const void* owner) { return current_if(&Turns::owner_, owner); }
  // Null unless `serve` has last named this run of a region, by its values.
  static Turns* serving(const void* values) { return current_if(&Turns::served_, values); }
  void serve(const void* values) { served_ = values; }

  // A result that nothing else holds any more.
  struct Result {
    Ref tensor;
    adapter::Memory memory;
  };
  const Result* spare(PyObject* type, const tensor::FixedLayout& layout) const;
  void keep(PyObject* tensor, const adapter::Memory& memory);
  // Empty unless it is a kept result with a single bool.
  std::optional<bool> truth_of(PyObject* object) const;

  // After a run that only its kernels had a part in. The plan takes any float for the arguments that are `free`.
  void remember(std::shared_ptr<const region::Executable> executable, const region::Site& site,
                const region::Arguments& arguments, const std::function<bool(size_t)>& is_free);
  // Runs the region as it last ran, if its arguments are like those. Otherwise nothing has changed.
  bool repeat(const region::Site& site, region::Arguments& arguments);

  // Before anything but a kernel gets the object.
  void withdraw(PyObject* object);
  // After a change to the framework's state, or after Python that may have changed anything.
  void forget();
  static void forget_on_this_thread();

  static inline uint64_t repeats = 0;  // for tests

 private:
  struct Argument {
    Ref object;  // null if it was a kept result
    PyTypeObject* type;
    adapter::Memory memory;
    bool is_tensor;
    bool is_free;
  };
  struct Run {
    const region::Site* site;
    std::shared_ptr<const region::Executable> executable;
    region::Context context;
    std::vector<Argument> arguments;
  };

  static Turns* current_if(const void* Turns::* field, const void* wanted) {
    return alive_ > 0 && current_ != nullptr && current_->*field == wanted ? current_ : nullptr;
  }
  const Result* result_for(PyObject* object) const;
  bool locate(const Argument& known, PyObject* object, region::Location& location) const;

  static inline int alive_ = 0;  // on all threads, which is quicker to read than one thread's own
  static inline thread_local Turns* current_ = nullptr;

  const void* owner_;
  const void* served_ = nullptr;
  Turns* outer_;
  unsigned long switches_ = compat::thread_switches();
  std::vector<Result> results_;
  std::vector<Run> runs_;
};

}  // namespace legato::lower
