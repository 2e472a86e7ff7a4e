// A large matrix product, cut into tasks, cache blocks and register tiles. A block of b is packed and stays in the
// second-level cache while strips of a pass by. All else is fetched a little ahead, between the tiles.
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// Spreads the fetching of an area over a number of calls.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Area& area, int64_t calls)
      : area_(area), lines_(divide_up(area.runs * divide_up(area.bytes, kCacheLine), calls)) {}

  LEGATO_INLINE void advance() {
    for (int64_t left = lines_; left > 0 && area_.runs > 0; --left) {
      __builtin_prefetch(area_.data + at_, 0, 2);
      at_ += kCacheLine;
      if (at_ < area_.bytes) continue;
      at_ = 0;
      area_.data += area_.stride;
      --area_.runs;
    }
  }

 private:
  Area area_;
  int64_t lines_ = 0;
  int64_t at_ = 0;
};

// One column of a strip, by dot products. Past the strip's last row it repeats that.
template <class T>
[[gnu::flatten]] void multiply_column(Matrix<const T> a, int64_t rows, const T* column, int64_t depth, Matrix<T> c,
                                      bool accumulates) {
  Vector<T> sums[kMaxRows];
  const T* starts[kMaxRows];
  LEGATO_UNROLL
  for (int64_t r = 0; r < kMaxRows; ++r) {
    sums[r] = Vector<T>(T(0));
    starts[r] = a.at(std::min(r, rows - 1), 0);
  }
  for_vectors<T>(depth, [&](auto step) {
    const Vector<T> factors = step.get(column, 0);
    LEGATO_UNROLL
    for (int r = 0; r < kMaxRows; ++r) sums[r] = xsimd::fma(step.get(starts[r], 0), factors, sums[r]);
  });
  LEGATO_UNROLL
  for (int r = 0; r < kMaxRows; ++r) {
    if (r < rows) *c.at(r, 0) = xsimd::reduce_add(sums[r]) + (accumulates ? *c.at(r, 0) : T(0));
  }
}

// Some rows and some columns of a product.
template <class T>
class Block {
 public:
  // `next` are the columns that this thread will take next, if any.
  Block(const Product<T>& p, const Panels<T>& b, Range rows, Range columns, Range next, int64_t packed_depth)
      : p_(p),
        b_(b),
        rows_(rows),
        columns_(columns),
        next_(next),
        packed_depth_(packed_depth),
        odd_(odd_columns()),
        cuts_(columns.count - odd_),
        most_rows_(rows_for(cuts_.widest)),
        is_large_((p.rows * p.columns + p.columns * p.depth) * int64_t{sizeof(T)} > packed_bytes()) {
    const int64_t stride = round_up(columns.count, kLanes<T>);
    const int64_t own_rows = p.c != nullptr ? 0 : packed_depth < p.depth ? rows.count : kBand;
    const int64_t panels = round_up((stride + odd_) * packed_depth, kLanes<T>) + kLanes<T>;
    const int64_t room = p.a.data == nullptr ? kMaxRows * packed_depth : 0;
    packed_ = static_cast<T*>(scratch(ScratchLevel::kPanels, (panels + own_rows * stride + room) * sizeof(T)));
    odd_packed_ = packed_ + stride * packed_depth;
    room_ = packed_ + panels + own_rows * stride;
    sums_ = p.c != nullptr ? Matrix<T>{p.c, p.c_stride, 1}.from(rows.first, columns.first)
                           : Matrix<T>{packed_ + panels, stride, 1};
  }

  void run() {
    for (int64_t k = 0; k < p_.depth; k += packed_depth_) {
      const Range depth{k, std::min(packed_depth_, p_.depth - k)};
      pack(depth);
      sweep(depth);
    }
  }

 private:
  // A few columns beyond the last whole vector would leave most lanes idle. A 7 by 7 image has one.
  int64_t odd_columns() const {
    const int64_t odd = columns_.count % kLanes<T>;
    const bool has_dots = !p_.is_paired && p_.a.column_stride == 1 && p_.depth >= 8 * kLanes<T>;
    return has_dots && columns_.count > kLanes<T> && 3 * odd <= kLanes<T> ? odd : 0;
  }

  void pack(Range depth) {
    const int64_t whole = columns_.count - odd_;
    if (odd_ > 0) {
      b_.pack(packed_, kLanes<T>, depth, {columns_.first + whole, odd_});
      for (int64_t i = 0; i < odd_; ++i) {
        for (int64_t k = 0; k < depth.count; ++k) odd_packed_[i * depth.count + k] = packed_[k * kLanes<T> + i];
      }
    }
    for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++)) {
      const int64_t width = cuts_.width(panel);
      b_.pack(packed_ + at * depth.count, width, depth, {columns_.first + at, std::min(width, whole - at)});
    }
  }

  Area next_source(Range depth) const {
    const int64_t k = depth.first + depth.count;
    if (k < p_.depth) return b_.source({k, std::min(packed_depth_, p_.depth - k)}, columns_);
    return next_.count > 0 ? b_.source({0, packed_depth_}, next_) : Area{};
  }

  // Rows are finished in units: strips where c is the result, and bands otherwise.
  void sweep(Range depth) {
    const bool is_last = depth.first + depth.count == p_.depth;
    const bool reuses_band = p_.c == nullptr && packed_depth_ >= p_.depth;
    const int64_t pieces = divide_up(depth.count, kSumLength);
    const int64_t calls = cuts_.count * pieces;  // for each strip
    piece_ = divide_up(depth.count, pieces);
    BlockAhead<T> ahead(most_rows_, depth.count, p_.a.row_stride, calls, piece_);
    // The next block is asked for late, so that it is still in the cache when it is packed.
    const int64_t last_rows = std::min<int64_t>(rows_.count, 2 * kBand);
    bool asks_for_source = is_large_;
    for (int64_t done = 0, unit = 0; done < rows_.count; done += unit) {
      const int64_t left = rows_.count - done;
      unit = p_.c != nullptr ? next_rows(left, most_rows_) : std::min(kBand, left);
      const Matrix<T> sums = reuses_band ? sums_ : sums_.from(done, 0);
      if (asks_for_source && left <= last_rows) {
        ahead_[0] = {next_source(depth), divide_up(left, most_rows_) * calls};
        asks_for_source = false;
      }
      if (is_large_) {
        const int64_t unit_calls = divide_up(unit, most_rows_) * calls;
        const std::array<Area, 2> targets =
            is_last ? b_.targets({rows_.first + done, unit}, columns_) : std::array<Area, 2>{};
        ahead_[1] = {reuses_band ? Area{} : sums.from(unit, 0).area(std::min(unit, left - unit), columns_.count),
                     unit_calls};
        ahead_[2] = {targets[0], unit_calls};
        ahead_[3] = {targets[1], unit_calls};
      }
      for (int64_t row = 0, height = 0; row < unit; row += height) {
        height = next_rows(unit - row, most_rows_);
        multiply_strip({rows_.first + done + row, height}, depth, sums.from(row, 0), ahead);
      }
      if (is_last) b_.finish(sums, {rows_.first + done, unit}, columns_);
    }
  }

  LEGATO_INLINE void multiply_strip(Range rows, Range depth, Matrix<T> sums, BlockAhead<T>& ahead) {
    const bool is_in_place = p_.a.data != nullptr;
    const Matrix<const T> a = is_in_place ? p_.a.from(rows.first, depth.first) : b_.left(rows, depth, room_);
    ahead.aim(is_in_place ? a.at(rows.count, 0) : room_);
    const int64_t whole = columns_.count - odd_;
    for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++)) {
      const int64_t width = cuts_.width(panel);
      const OuterTile<T> kernel = outer_tile_for<T>(rows.count, width / kLanes<T>, p_.is_paired);
      const int64_t last_lanes = std::min(width, whole - at) - (width - kLanes<T>);
      for (int64_t done = 0; done < depth.count; done += piece_) {
        if (is_large_) {
          for (Lookahead& one : ahead_) one.advance();
        }
        kernel({a.from(0, done), packed_ + at * depth.count + done * width, width, std::min(piece_, depth.count - done),
                sums.at(0, at), sums.row_stride, last_lanes, depth.first + done > 0, ahead.next()});
      }
    }
    for (int64_t i = 0; i < odd_; ++i)
      multiply_column(a, rows.count, odd_packed_ + i * depth.count, depth.count, sums.from(0, whole + i),
                      depth.first > 0);
  }

  const Product<T>& p_;
  const Panels<T>& b_;
  Range rows_;
  Range columns_;
  Range next_;
  int64_t packed_depth_;
  int64_t odd_;  // the last columns, which are in no panel
  PanelCuts<T> cuts_;
  int64_t most_rows_;
  bool is_large_;
  T* packed_;
  T* odd_packed_;
  T* room_;
  Matrix<T> sums_;
  int64_t piece_ = 0;   // of the depth, for one call of a tile
  Lookahead ahead_[4];  // for the next block of b, the next sums, and the two targets
};

}  // namespace

template <class T>
bool multiply(const Product<T>& p, const Panels<T>& b) {
  constexpr int64_t kPanel = kWidestPanel<T>;
  constexpr int64_t kMostOwnRows = 64 * kBand;
  const int64_t packed = packed_bytes() / int64_t{sizeof(T)};
  const int64_t most_panels =
      std::clamp<int64_t>(packed / std::min(p.depth, 3 * kSumLength) / kPanel, 1, kMostColumns / kPanel);
  // A last block of less than a vector joins the one before it.
  const int64_t panels = std::max<int64_t>(1, (p.columns + kPanel - kLanes<T>) / kPanel);
  const int64_t columns = divide_up(panels, divide_up(panels, most_panels)) * kPanel;
  const int64_t blocks = divide_up(panels * kPanel, columns);
  const int64_t fitting = std::max(kSumLength, packed / std::min(columns, round_up(p.columns, kLanes<T>)));
  const int64_t packed_depth = std::min(p.depth, round_up(divide_up(p.depth, divide_up(p.depth, fitting)), kLanes<T>));

  const int64_t work = std::max(p.work(), p.rows * p.depth * int64_t{sizeof(T)} / 2);
  const int64_t shared = rows_per_task(p.rows, blocks, work);
  const int64_t rows = p.c != nullptr ? shared : std::min(round_up(shared, kBand), kMostOwnRows);
  const int64_t bands = divide_up(p.rows, rows);
  const auto columns_of = [&](int64_t task) -> Range {
    const int64_t block = task / bands;
    return {block * columns, block == blocks - 1 ? p.columns - block * columns : columns};
  };
  return parallel_for(blocks * bands, work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task % bands * rows;
      const Range next = task + 1 < end ? columns_of(task + 1) : Range{};
      Block<T>(p, b, {row, std::min(rows, p.rows - row)}, columns_of(task), next, packed_depth).run();
    }
    return true;
  });
}

template bool multiply(const Product<float>&, const Panels<float>&);
template bool multiply(const Product<double>&, const Panels<double>&);

}  // namespace legato::cpu::LEGATO_ISA
