// Random numbers that are eager's own, drawn from the state of the framework's generator.
#pragma once

#include <optional>
#include <variant>

#include "base/object.h"
#include "cpu/kernels.h"
#include "cpu/memory_pool.h"
#include "lower/table.h"

namespace legato::lower {

// `legato.backends.native.table` describes the two ways to reach a generator: `CopiedTwister` and `SharedTwister`.
class Generator {
 public:
  using State = std::variant<cpu::NarrowTwister, cpu::WideTwister>;

  explicit Generator(PyObject* description);

  // These run no Python.
  State read() const;
  void write(const State& state) const;
  // For a copied twister: with all else that its generator keeps, such as the second of two normal numbers.
  Ref read_whole() const { return call(get_state_.get(), {}); }
  void write_whole(PyObject* state) const { call(set_state_.get(), {state}); }

 private:
  std::shared_ptr<cpu::WideTwister> shared_twister() const;

  Ref get_state_;  // null for a shared twister
  Ref set_state_;
  void* find_generator_ = nullptr;
  void* find_twister_ = nullptr;
};

// Fills `out` with bools that say whether each next number is below the limit. With no limit, it fills it with float64
// fractions, which only a copied twister has.
void draw(Generator::State& state, void* out, int64_t count, std::optional<uint64_t> limit);

// A tensor that is drawn here, or with a `call`, one that the framework fills.
template <class Int>
struct BasicDraw {
  int32_t base;
  tensor::BasicLayout<Int> layout;
  std::optional<uint64_t> limit;
  Ref call;  // a tuple of a method and its further arguments
};

// The random inputs of one run. They are drawn before its kernels start, and the generator is set back unless the run
// is kept.
class Draws : NonCopyable {
 public:
  Draws(const Table& table, const Generator& generator, std::span<const BasicDraw<int64_t>> draws, char** bases);
  ~Draws() { take_back(); }

  void keep() { is_kept_ = true; }
  bool is_generator_after_them() const { return generator_.read() == after_; }
  // It does nothing if another thread has drawn since.
  void take_back() noexcept;

 private:
  void draw_all(const Table& table, std::span<const BasicDraw<int64_t>> draws, char** bases);
  void publish(const Generator::State& state);

  const Generator& generator_;
  cpu::Arena drawn_;
  std::vector<Ref> filled_;
  Ref whole_before_;  // null unless the framework draws
  Generator::State before_;
  Generator::State after_;
  bool is_kept_ = false;
};

}  // namespace legato::lower
