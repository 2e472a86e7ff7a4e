#include "lower/draws.h"

#include "adapter/memory.h"
#include "base/small_vector.h"
#include "base/threads.h"
#include "cpu/aligned_memory.h"
#include "lower/settings.h"

namespace legato::lower {
namespace {

// The start of a copied twister's state.
struct Record {
  uint64_t seed;
  int32_t left;  // one more than the words that are not used yet
  int32_t is_seeded;
  uint64_t next;
  uint64_t words[cpu::NarrowTwister::kWords];
};

Record& record_in(const Ref& state) {
  adapter::Memory memory;
  tensor::require(adapter::view_memory(state.get(), memory) && memory.layout.bytes() >= int64_t{sizeof(Record)},
                  "the generator's state is not of a known kind");
  return *reinterpret_cast<Record*>(memory.data);
}

int64_t bytes_for(std::span<const BasicDraw<int64_t>> draws) {
  int64_t bytes = 0;
  for (const BasicDraw<int64_t>& one : draws)
    bytes += one.call ? 0 : cpu::round_up(one.layout.bytes(), cpu::kCacheLine);
  return bytes;
}

}  // namespace

Generator::Generator(PyObject* description) {
  const Args fields = items_of(description);
  if (PyLong_Check(fields[0])) {
    find_generator_ = PyLong_AsVoidPtr(fields[0]);
    find_twister_ = PyLong_AsVoidPtr(fields[1]);
  } else {
    get_state_ = Ref::borrow(fields[0]);
    set_state_ = Ref::borrow(fields[1]);
  }
}

std::shared_ptr<cpu::WideTwister> Generator::shared_twister() const {
  const std::shared_ptr<void>& generator = reinterpret_cast<const std::shared_ptr<void>& (*)()>(find_generator_)();
  return reinterpret_cast<std::shared_ptr<cpu::WideTwister> (*)(void*)>(find_twister_)(generator.get());
}

Generator::State Generator::read() const {
  if (!get_state_) {
    const cpu::WideTwister twister = *shared_twister();
    tensor::require(twister.next <= cpu::WideTwister::kWords, "the generator's state is not of a known kind");
    return twister;
  }
  const Ref state = checked(PyObject_CallNoArgs(get_state_.get()));
  const Record& record = record_in(state);
  cpu::NarrowTwister twister{.next = static_cast<uint64_t>(cpu::NarrowTwister::kWords + 1 - record.left)};
  // Only a state that was put together by hand has two positions that disagree.
  tensor::require(record.left == 1 || (twister.next == record.next && record.next < cpu::NarrowTwister::kWords),
                  "the generator's state is not of a known kind");
  std::ranges::copy(record.words, twister.words);
  return twister;
}

void Generator::write(const State& state) const {
  if (!get_state_) {
    *shared_twister() = std::get<cpu::WideTwister>(state);
    return;
  }
  const auto& twister = std::get<cpu::NarrowTwister>(state);
  const Ref copy = checked(PyObject_CallNoArgs(get_state_.get()));
  Record& record = record_in(copy);
  record.left = static_cast<int32_t>(cpu::NarrowTwister::kWords + 1 - twister.next);
  record.next = twister.next;
  std::ranges::copy(twister.words, record.words);
  call(set_state_.get(), {copy.get()});
}

void draw(Generator::State& state, void* out, int64_t count, std::optional<uint64_t> limit) {
  if (!limit) {
    settings().kernels->draw_fractions(std::get<cpu::NarrowTwister>(state), static_cast<double*>(out), count);
  } else if (auto* narrow = std::get_if<cpu::NarrowTwister>(&state)) {
    settings().kernels->draw_narrow(*narrow, static_cast<uint8_t*>(out), count, *limit);
  } else {
    settings().kernels->draw_wide(std::get<cpu::WideTwister>(state), static_cast<uint8_t*>(out), count, *limit);
  }
}

Draws::Draws(const Table& table, const Generator& generator, std::span<const BasicDraw<int64_t>> draws, char** bases)
    : generator_(generator), drawn_(bytes_for(draws)), before_(generator.read()), after_(before_) {
  if (std::ranges::any_of(draws, [](const BasicDraw<int64_t>& one) -> bool { return !!one.call; }))
    whole_before_ = generator.read_whole();
  try {
    draw_all(table, draws, bases);
  } catch (...) {
    take_back();
    throw;
  }
}

void Draws::draw_all(const Table& table, std::span<const BasicDraw<int64_t>> draws, char** bases) {
  Generator::State state = before_;
  char* next = drawn_.data();
  for (const auto& [base, layout, limit, method] : draws) {
    if (!method) {
      bases[base] = next;
      draw(state, next, layout.count(), limit);
      next += cpu::round_up(layout.bytes(), cpu::kCacheLine);
      continue;
    }
    publish(state);
    PyObject* const tensor =
        filled_.emplace_back(table.allocate(table.allocator_arguments(layout).get(), layout)).get();
    SmallVector<PyObject*, 4> arguments;
    arguments.append(items_of(method.get()));
    call(std::exchange(arguments[0], tensor), arguments);
    state = after_ = generator_.read();
    adapter::Memory memory;
    tensor::require(adapter::view_memory(tensor, memory), "the framework has laid a result out in another way");
    bases[base] = memory.data;
  }
  publish(state);
}

// An op of another thread may draw without the GIL. Its numbers must not be drawn again here.
void Draws::publish(const Generator::State& state) {
  if (state == after_) return;
  tensor::require(!has_other_threads() || generator_.read() == after_, "another thread is drawing random numbers");
  generator_.write(state);
  after_ = state;
}

void Draws::take_back() noexcept {
  if (is_kept_) return;
  const ErrorSetAside pending;
  try {
    if (!is_generator_after_them()) return;
    whole_before_ ? generator_.write_whole(whole_before_.get()) : generator_.write(before_);
  } catch (...) {
    set_error_from_exception();
    PyErr_WriteUnraisable(nullptr);
  }
}

}  // namespace legato::lower
