// Kernels that give or take positions along an axis: ranges, look-ups and their gradients, writes by index, the places
// of extremes and of a mask's truths, and scans.
#include "cpu/kernels/vector_math.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <class T, bool kLargest>
LEGATO_INLINE bool find_in_row(const T* row, int64_t count, int64_t* index) {
  T best = row[0];
  if constexpr (std::is_floating_point_v<T>) {
    Vector<T> extreme(best);
    Vector<T> unordered(T(0));
    for_vectors<T>(count, [&](auto step) {
      const Vector<T> part = step.get(row, best);
      extreme = kLargest ? larger(part, extreme) : smaller(part, extreme);
      unordered = xsimd::select(xsimd::isnan(part), part, unordered);
    });
    if (xsimd::any(xsimd::isnan(unordered))) return false;
    best = kLargest ? xsimd::reduce_max(extreme) : xsimd::reduce_min(extreme);
    for (int64_t at = 0;; at += kLanes<T>) {
      const Vector<T> part = load_first(row + at, std::min(kLanes<T>, count - at), Vector<T>(best));
      if (const uint64_t equal = (part == Vector<T>(best)).mask()) {
        *index = at + __builtin_ctzll(equal);
        return true;
      }
    }
  }
  for (int64_t i = 1; i < count; ++i) best = kLargest ? std::max(best, row[i]) : std::min(best, row[i]);
  for (*index = 0; *index < count - 1 && row[*index] != best;) ++*index;
  return true;
}

constexpr int64_t kColumnsTogether = 512;

template <class T, bool kLargest>
bool find_in_columns(const T* row, int64_t rows, int64_t stride, int64_t columns, int64_t* indices) {
  T best[kColumnsTogether];
  int64_t unordered = 0;
  for (int64_t i = 0; i < columns; ++i) best[i] = row[i], indices[i] = 0;
  for (int64_t at = 0; at < rows; ++at, row += stride) {
    LEGATO_INDEPENDENT
    for (int64_t i = 0; i < columns; ++i) {
      const T value = row[i];
      const T old = best[i];
      const int64_t better = kLargest ? value > old : value < old;
      unordered |= value != value;  // NOLINT(misc-redundant-expression)
      indices[i] = std::max(indices[i], at & -better);
      best[i] = (kLargest ? value > old : value < old) ? value : old;
    }
  }
  return unordered == 0;
}

template <class T, bool kLargest>
bool find_extremes(const FixedView& x, const T* data, int64_t* indices) {
  const int64_t columns = x.sizes[2];
  const int64_t blocks = divide_up(columns, kColumnsTogether);
  return parallel_for(x.sizes[0] * blocks, x.count() * 6, [&](int64_t begin, int64_t end) {
    bool done = true;
    for (int64_t task = begin; task < end && columns == 1; ++task)
      done &= find_in_row<T, kLargest>(data + task * x.strides[0], x.sizes[1], indices + task);
    for (int64_t task = begin; task < end && columns > 1; ++task) {
      const int64_t first = task % blocks * kColumnsTogether;
      done &= find_in_columns<T, kLargest>(data + task / blocks * x.strides[0] + first, x.sizes[1], x.strides[1],
                                           std::min(kColumnsTogether, columns - first),
                                           indices + task / blocks * columns + first);
    }
    return done;
  });
}

template <class T>
bool arg_reduce(const FixedNode& node, char* const* bases) {
  const auto find = node.attributes.combiner == Op::kMax ? find_extremes<T, true> : find_extremes<T, false>;
  return find(node.inputs[0], address<T>(node.inputs[0], bases), address<int64_t>(node.output, bases));
}

template <class T, bool kSum>
void scan_block(T* out, const T* x, int64_t rows, int64_t stride, int64_t columns) {
  std::memcpy(out, x, columns * sizeof(T));
  if (columns == 1) {
    T total = *x;
    for (int64_t row = 1; row < rows; ++row)
      out[row] = total = kSum ? total + x[row * stride] : total * x[row * stride];
    return;
  }
  for (int64_t row = 1; row < rows; ++row, out += columns) {
    x += stride;
    LEGATO_INDEPENDENT
    for (int64_t i = 0; i < columns; ++i) out[columns + i] = kSum ? out[i] + x[i] : out[i] * x[i];
  }
}

template <class T>
bool scan(const FixedNode& node, char* const* bases) {
  const FixedView& x = node.inputs[0];
  const auto block = node.attributes.combiner == Op::kAdd ? scan_block<T, true> : scan_block<T, false>;
  return parallel_for(x.sizes[0], x.count() * 10, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      block(address<T>(node.output, bases) + i * x.sizes[1] * x.sizes[2], address<T>(x, bases) + i * x.strides[0],
            x.sizes[1], x.strides[1], x.sizes[2]);
    }
    return true;
  });
}

bool iota(const FixedNode& node, char* const* bases) {
  auto* const out = address<int64_t>(node.output, bases);
  for (int64_t i = 0, count = node.output.count(); i < count; ++i) out[i] = i;
  return true;
}

// One table, in bytes.
struct Rows {
  const char* data;
  int64_t count;
  int64_t stride;
  int64_t length;
  int64_t wrap;  // what is added to a negative index
};

// `kLength` is that of a row, or zero for any: a copy of a known length is one move.
template <int kLength>
bool copy_rows(char* out, Rows rows, const int64_t* indices, int64_t step, int64_t count) {
  const int64_t length = kLength != 0 ? kLength : rows.length;
  for (; count > 0; --count, indices += step, out += length) {
    const uint64_t index = static_cast<uint64_t>(*indices) + (*indices >> 63 & rows.wrap);
    if (index >= static_cast<uint64_t>(rows.count)) return false;
    std::memcpy(out, rows.data + static_cast<int64_t>(index) * rows.stride, length);
  }
  return true;
}

bool gather(const FixedNode& node, char* const* bases) {
  const FixedView& tables = node.inputs[0];
  const FixedView& indices = node.inputs[1];
  const int64_t width = size_of(tables.dtype);
  const int64_t length = tables.sizes[2] * width;
  const int64_t each = indices.sizes[1];
  const auto copy = length == 8 ? copy_rows<8> : length == 4 ? copy_rows<4> : length == 1 ? copy_rows<1> : copy_rows<0>;
  return parallel_for(indices.count(), indices.count() * (length + 12), [&](int64_t begin, int64_t end) {
    bool done = true;
    for (int64_t table = begin / each, first = begin % each; begin < end; ++table, first = 0) {
      const int64_t count = std::min(each - first, end - begin);
      const Rows rows{bases[tables.buffer] + (tables.offset + table * tables.strides[0]) * width, tables.sizes[1],
                      tables.strides[1] * width, length, node.attributes.from_end ? tables.sizes[1] : 0};
      done &= copy(bases[node.output.buffer] + node.output.offset * width + begin * length, rows,
                   address<int64_t>(indices, bases) + table * indices.strides[0] + first * indices.strides[1],
                   indices.strides[1], count);
      begin += count;
    }
    return done;
  });
}

// Threads share out the rows of the tables, so each row gets its terms in the order of the indices. The look-up that
// this is the gradient of has checked them.
template <class T>
bool scatter(const FixedNode& node, char* const* bases) {
  const FixedView& given = node.inputs[0];
  const FixedView& indices = node.inputs[1];
  const int64_t rows = node.output.sizes[1];
  const int64_t columns = node.output.sizes[2];
  const int64_t wrap = node.attributes.from_end ? rows : 0;
  const int64_t frozen = node.attributes.frozen_row;
  const auto fill = [&](int64_t table, int64_t first, int64_t last) {
    T* const out = address<T>(node.output, bases) + table * rows * columns;
    std::memset(out + first * columns, 0, (last - first) * columns * sizeof(T));
    const T* term = address<T>(given, bases) + table * given.strides[0];
    const int64_t* index = address<int64_t>(indices, bases) + table * indices.strides[0];
    const int64_t term_step = given.strides[1];
    const int64_t index_step = indices.strides[1];
    for (int64_t left = indices.sizes[1]; left > 0; --left, term += term_step, index += index_step) {
      const int64_t row = *index < 0 ? *index + wrap : *index;
      if (row < first || row >= last || row == frozen) continue;
      T* const total = out + row * columns;
      if (columns == 1) {
        *total += *term;
      } else {
        for_vectors<T>(columns, [&](auto step) { step.put(total, step.get(total) + step.get(term)); });
      }
    }
  };
  const int64_t work = 2 * node.output.count() + 8 * given.count();
  const int64_t parts = std::min<int64_t>(divide_up(threads_for(work), indices.sizes[0]), rows);
  return parallel_for(indices.sizes[0] * parts, work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task)
      fill(task / parts, task % parts * rows / parts, (task % parts + 1) * rows / parts);
    return true;
  });
}

// It needs no memory of its own and checks nothing, so it may run past a plan's commit point. One thread takes a whole
// table, whose rows must be written in order.
template <class Move>
bool put_rows(const FixedNode& node, char* const* bases, const Move& move) {
  const FixedView& tables = node.output;
  const FixedView& given = node.inputs[0];
  const FixedView& indices = node.inputs[1];
  const int64_t width = size_of(tables.dtype);
  const int64_t row_stride = tables.strides[1] * width;
  const int64_t given_stride = given.strides[1] * width;
  const int64_t index_step = indices.strides[1];
  return parallel_for(tables.sizes[0], given.count() * width + 12 * indices.count(), [&](int64_t begin, int64_t end) {
    for (int64_t table = begin; table < end; ++table) {
      char* const to = bases[tables.buffer] + (tables.offset + table * tables.strides[0]) * width;
      const char* from = bases[given.buffer] + (given.offset + table * given.strides[0]) * width;
      const int64_t* index = address<int64_t>(indices, bases) + table * indices.strides[0];
      for (int64_t left = indices.sizes[1]; left > 0; --left, from += given_stride, index += index_step)
        move(to + *index * row_stride, from);
    }
    return true;
  });
}

template <int kLength>
bool replace_rows(const FixedNode& node, char* const* bases) {
  const int64_t length = node.output.sizes[2] * size_of(node.output.dtype);
  return put_rows(node, bases,
                  [=](char* to, const char* from) { std::memcpy(to, from, kLength != 0 ? kLength : length); });
}

template <class T>
bool add_to_rows(const FixedNode& node, char* const* bases) {
  const int64_t columns = node.output.sizes[2];
  return put_rows(node, bases, [=](char* to, const char* from) {
    LEGATO_INDEPENDENT
    for (int64_t i = 0; i < columns; ++i) reinterpret_cast<T*>(to)[i] += reinterpret_cast<const T*>(from)[i];
  });
}

bool put(const FixedNode& node, char* const* bases) {
  const DType dtype = node.output.dtype;
  const int64_t length = node.output.sizes[2] * size_of(dtype);
  if (node.attributes.combiner == Op::kCopy)
    return (length == 8 ? replace_rows<8> : length == 4 ? replace_rows<4> : replace_rows<0>)(node, bases);
  if (dtype == DType::kInt64) return add_to_rows<uint64_t>(node, bases);
  return (dtype == DType::kFloat32 ? add_to_rows<float> : add_to_rows<double>)(node, bases);
}

// Another thread may have changed the mask since its truths were counted, so it never writes past that count.
bool positions(const FixedNode& node, char* const* bases) {
  constexpr int64_t kTogether = sizeof(uint64_t);
  const auto* const mask = address<uint8_t>(node.inputs[0], bases);
  const int64_t length = node.inputs[0].sizes[0];
  auto* out = address<int64_t>(node.output, bases);
  const int64_t* const end = out + node.output.sizes[0];
  int64_t at = 0;
  for (; at + kTogether <= length && end - out >= kTogether; at += kTogether) {
    uint64_t word = 0;
    std::memcpy(&word, mask + at, sizeof word);
    if (word == 0) continue;
#ifdef __AVX512F__
    const __m128i bytes = _mm_cvtsi64_si128(static_cast<int64_t>(word));
    const auto chosen = static_cast<__mmask8>(_mm_test_epi8_mask(bytes, bytes));
    const __m512i all = _mm512_add_epi64(_mm512_set1_epi64(at), _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7));
    _mm512_storeu_si512(out, _mm512_maskz_compress_epi64(chosen, all));
    out += __builtin_popcount(chosen);
#else
    LEGATO_UNROLL
    for (int64_t i = 0; i < kTogether; ++i, word >>= 8) {
      *out = at + i;
      out += (word & 0xff) != 0 ? 1 : 0;
    }
#endif
  }
  for (; at < length; ++at) {
    uint64_t word = 1;
    if (at % kTogether == 0 && at + kTogether <= length) std::memcpy(&word, mask + at, sizeof word);
    if (word == 0) {
      at += kTogether - 1;
    } else if (mask[at] != 0) {
      if (out == end) return false;
      *out++ = at;
    }
  }
  return out == end;
}

}  // namespace

NodeKernel index_kernel(Op op, DType dtype) {
  if (op == Op::kIota) return iota;
  if (op == Op::kGather) return gather;
  if (op == Op::kPut) return put;
  if (op == Op::kPositions) return positions;
  if (op == Op::kScatter) return for_float(dtype, []<class T>(T) -> NodeKernel { return scatter<T>; });
  if (op == Op::kArgReduce) return for_number(dtype, []<class T>(T) -> NodeKernel { return arg_reduce<T>; });
  if (dtype == DType::kInt64 || dtype == DType::kUInt64) return scan<uint64_t>;
  return for_float(dtype, []<class T>(T) -> NodeKernel { return scan<T>; });
}

}  // namespace legato::cpu::LEGATO_ISA
