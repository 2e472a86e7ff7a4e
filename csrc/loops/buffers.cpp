#include "loops/buffers.h"

#include <algorithm>
#include <bit>

namespace legato::loops {
namespace {

Buffer& fill(Buffer& buffer, PyObject* array, const adapter::Strided& view) {
  buffer.array = Ref::borrow(array);
  buffer.low = view.data;
  buffer.high = view.rank > 0 ? view.data + view.element.bytes : view.data;
  for (int axis = 0; axis < view.rank; ++axis) {
    const Py_ssize_t reach = std::max<Py_ssize_t>(view.sizes[axis] - 1, 0) * view.strides[axis];
    (reach < 0 ? buffer.low : buffer.high) += reach;
  }
  return buffer;
}

// Sizes are rounded up by at most a quarter, so that memory can be used again while an array grows slowly.
size_t capacity_for(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 64);
  return (std::max<size_t>(bytes, 1) + step - 1) & ~(step - 1);
}

}  // namespace

void Buffer::clear() {
  if (capacity != 0) adapter::elements.release(low, std::exchange(capacity, 0));
  array = {};
}

PyObject* Buffer::object() {
  if (!array) {
    array = adapter::elements.new_owner({element, low, rank, sizes.data(), nullptr, true});
    capacity = 0;
  }
  return array.get();
}

Buffer& Buffers::hold_for_good(PyObject* array, const adapter::Strided& view) {
  return fill(*lasting_.emplace_back(std::make_unique<Buffer>()), array, view);
}

void Buffers::keep_only(std::span<const Word> buffers) {
  ++mark_;
  for (const Word buffer : buffers) std::bit_cast<Buffer*>(buffer)->mark = mark_;
}

// One that has memory of this capacity, or else none.
Buffer& Buffers::claim(size_t capacity) {
  constexpr size_t kMostIdle = 8;
  Buffer* chosen = nullptr;
  size_t idle = 0;
  for (const std::unique_ptr<Buffer>& buffer : pool_) {
    if (buffer->mark == mark_) continue;
    const bool fits = buffer->capacity == capacity;
    if (buffer->array || (!fits && ++idle > kMostIdle)) buffer->clear();
    if (fits || buffer->capacity == 0) chosen = buffer.get();
    if (fits) break;
  }
  if (chosen == nullptr) chosen = pool_.emplace_back(std::make_unique<Buffer>()).get();
  chosen->mark = mark_;
  return *chosen;
}

Buffer& Buffers::hold(PyObject* array, const adapter::Strided& view) { return fill(claim(0), array, view); }

Buffer& Buffers::allocate(Element element, std::span<const Word> sizes) {
  size_t bytes = element.bytes;
  for (const Word size : sizes) bytes *= size;
  const size_t capacity = capacity_for(bytes);
  Buffer& buffer = claim(capacity);
  if (buffer.capacity == 0) {
    buffer.low = adapter::elements.allocate(capacity);
    if (buffer.low == nullptr) throw std::bad_alloc();
    buffer.capacity = capacity;
    buffer.high = buffer.low + capacity;
  }
  buffer.element = element;
  buffer.rank = static_cast<int>(sizes.size());
  for (int axis = 0; axis < buffer.rank; ++axis) buffer.sizes[axis] = sizes[axis];
  return buffer;
}

char* scratch() {
  alignas(64) static char memory[kScratchElements * kComplex.bytes];
  return memory;
}

}  // namespace legato::loops
