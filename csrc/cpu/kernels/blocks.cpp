// A large matrix product, cut into tasks, cache blocks and register tiles. A block of b is packed and stays in the
// second-level cache while strips of a pass by. All else is fetched a little ahead.
#include "cpu/kernels/odd_columns.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kLongestPiece = 3 * kSumLength / 2;  // of the depth, for one call of a tile
constexpr int64_t kMostRowsToPackAhead = 384;          // with more, packing is next to nothing of the time

struct Block {
  Range depth;
  Range columns;

  explicit operator bool() const { return columns.count > 0; }
};

// What is the same for all tasks of a product.
struct Blocking {
  int64_t depth;
  int64_t most_columns;
  bool is_large;     // its operands do not stay in the second-level cache
  bool packs_ahead;  // the tiles of one block pack the next
};

// Packs a block of whole, widest panels, by errands.
template <class T>
class BlockPacker {
 public:
  BlockPacker() = default;
  BlockPacker(Matrix<const T> b, const Block& block, T* to, int64_t steps)
      : first_(b.at(block.depth.first, block.columns.first)),
        depth_(block.depth.count),
        panels_(block.columns.count / kWidestPanel<T>),
        errand_{.stride = b.row_stride,
                .to = to,
                .rows = 0,
                .fetched = first_,
                .rows_to_fetch = depth_,
                .fetched_next = first_ + kWidestPanel<T>,
                .period = std::max<int64_t>(1, steps / (panels_ * depth_))} {
    for (int64_t row = 0; row < Errand<T>::kAhead; ++row) errand_.fetch_row();
  }

  // Null once all is packed.
  LEGATO_INLINE Errand<T>* errand() {
    if (errand_.rows > 0) return &errand_;
    if (panels_ == 0) return nullptr;
    errand_.from = first_;
    errand_.rows = depth_;
    errand_.rows_to_fetch = depth_ - Errand<T>::kAhead;
    first_ += kWidestPanel<T>;
    errand_.fetched_next = --panels_ > 0 ? first_ : errand_.from;
    return &errand_;
  }

  void complete() {
    while (Errand<T>* const next = errand()) next->pack_row();
  }

 private:
  const T* first_ = nullptr;  // of the panels that are left
  int64_t depth_ = 0;
  int64_t panels_ = 0;
  Errand<T> errand_{};
};

// One thread's blocks.
template <class T>
class Multiplier {
 public:
  Multiplier(const Product<T>& p, const Panels<T>& b, const Blocking& blocking, int64_t most_rows)
      : p_(p), b_(b), ending_(b.ending()), blocking_(blocking), stride_(round_up(blocking.most_columns, kLanes<T>)) {
    const int64_t own_rows = p.c != nullptr ? 0 : blocking.depth < p.depth ? most_rows : kBand;
    const int64_t panels = round_up((stride_ + kMostOddColumns<T>)*blocking.depth, kLanes<T>) + kLanes<T>;
    const int64_t spare = blocking.packs_ahead ? panels : 0;
    const int64_t room = p.a.data == nullptr ? kMaxRows * blocking.depth : 0;
    packed_ = static_cast<T*>(scratch(ScratchLevel::kPanels, (panels + spare + own_rows * stride_ + room) * sizeof(T)));
    spare_ = packed_ + panels;
    own_sums_ = spare_ + spare;
    room_ = own_sums_ + own_rows * stride_;
  }

  // `next` are the columns that this thread will take next, if any.
  void run(Range rows, Range columns, Range next) {
    rows_ = rows;
    odd_ = odd_columns(columns);
    cuts_ = PanelCuts<T>(columns.count - odd_);
    most_rows_ = rows_for(cuts_.widest);
    sums_ = p_.c != nullptr ? Matrix<T>{p_.c, p_.c_stride, 1}.from(rows.first, columns.first)
                            : Matrix<T>{own_sums_, round_up(columns.count, kLanes<T>), 1};
    for (block_ = block_at(0, columns);; block_ = next_) {
      is_last_ = block_.depth.first + block_.depth.count == p_.depth;
      next_ = is_last_ ? block_at(0, next) : block_at(block_.depth.first + block_.depth.count, columns);
      is_packed_ ? std::swap(packed_, spare_) : pack();
      start_packing_next();
      sweep();
      packer_.complete();
      if (is_last_) return;
    }
  }

 private:
  Block block_at(int64_t k, Range columns) const { return {{k, std::min(blocking_.depth, p_.depth - k)}, columns}; }
  int64_t whole_columns() const { return block_.columns.count - odd_; }
  T* odd_packed() const { return packed_ + stride_ * blocking_.depth; }

  int64_t odd_columns(Range columns) const {
    const int64_t odd = columns.count % kLanes<T>;
    const bool has_dots = !p_.is_paired && p_.a.column_stride == 1 && p_.depth >= 8 * kLanes<T>;
    return has_dots && columns.count > kLanes<T> && odd <= kMostOddColumns<T> ? odd : 0;
  }

  void pack() {
    const auto [depth, columns] = block_;
    const int64_t whole = whole_columns();
    if (odd_ > 0) {
      b_.pack(packed_, kLanes<T>, depth, {columns.first + whole, odd_});
      copy_matrix<T>(odd_packed(), depth.count, {packed_, 1, kLanes<T>}, odd_, depth.count);
    }
    for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++)) {
      const int64_t width = cuts_.width(panel);
      b_.pack(packed_ + at * depth.count, width, depth, {columns.first + at, std::min(width, whole - at)});
    }
  }

  void start_packing_next() {
    is_packed_ = blocking_.packs_ahead && next_ && next_.columns.count % kWidestPanel<T> == 0 &&
                 next_.depth.count > Errand<T>::kAhead && cuts_.widest == kMaxVectors;
    if (!is_packed_) return;
    // They are done a little early, since each panel ends in the middle of a tile.
    const int64_t steps = rows_.count / most_rows_ * cuts_.wide_panels * block_.depth.count * 7 / 8;
    packer_ = {b_.plain(), next_, spare_, steps};
  }

  // Rows are finished in units: strips where c is the result, and bands otherwise.
  void sweep() {
    const auto [depth, columns] = block_;
    const bool reuses_band = p_.c == nullptr && blocking_.depth >= p_.depth;
    const int64_t pieces = divide_up(depth.count, kLongestPiece);
    const int64_t calls = cuts_.count * pieces;  // for each strip
    piece_ = divide_up(depth.count, pieces);
    is_cold_ = blocking_.is_large && !reuses_band;
    BlockAhead<T> ahead(most_rows_, depth.count, p_.a.row_stride, calls, piece_);
    // The next block is asked for late, so that it is still in the cache when it is packed.
    const int64_t last_rows = std::min<int64_t>(rows_.count, 2 * kBand);
    bool asks_for_source = blocking_.is_large && next_ && !is_packed_;
    for (int64_t done = 0, unit = 0; done < rows_.count; done += unit) {
      const int64_t left = rows_.count - done;
      unit = p_.c != nullptr ? next_rows(left, most_rows_) : std::min(kBand, left);
      const Matrix<T> sums = reuses_band ? sums_ : sums_.from(done, 0);
      if (asks_for_source && left <= last_rows) {
        ahead_[0] = {b_.source(next_.depth, next_.columns), divide_up(left, most_rows_) * calls};
        asks_for_source = false;
      }
      if (blocking_.is_large && is_last_ && ending_ == nullptr) {
        const std::array<Area, 2> targets = b_.targets({rows_.first + done, unit}, columns);
        for (int i = 0; i < 2; ++i) ahead_[i + 1] = {targets[i], divide_up(unit, most_rows_) * calls};
      }
      for (int64_t row = 0, height = 0; row < unit; row += height) {
        height = next_rows(unit - row, most_rows_);
        multiply_strip({rows_.first + done + row, height}, sums.from(row, 0), ahead);
      }
      if (is_last_) b_.finish(sums, {rows_.first + done, unit}, columns);
    }
  }

  LEGATO_INLINE void multiply_strip(Range rows, Matrix<T> sums, BlockAhead<T>& ahead) {
    const auto [depth, columns] = block_;
    const bool is_in_place = p_.a.data != nullptr;
    const Matrix<const T> a = is_in_place ? p_.a.from(rows.first, depth.first) : b_.left(rows, depth, room_);
    ahead.aim(is_in_place ? a.at(rows.count, 0) : room_);
    const int64_t whole = whole_columns();
    Ending<T> ending;
    const auto ending_at = [&](int64_t column) -> const Ending<T>* {
      if (ending_ == nullptr || !is_last_) return nullptr;
      return &(ending = ending_->from(rows.first, columns.first + column, p_.c_stride));
    };
    for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++)) {
      const int64_t width = cuts_.width(panel);
      const OuterTile<T> kernel = outer_tile_for<T>(rows.count, width / kLanes<T>, p_.is_paired);
      const int64_t last_lanes = std::min(width, whole - at) - (width - kLanes<T>);
      for (int64_t done = 0; done < depth.count; done += piece_) {
        for (Lookahead& one : ahead_) one.advance();
        kernel({a.from(0, done), packed_ + at * depth.count + done * width, width, std::min(piece_, depth.count - done),
                sums.at(0, at), sums.row_stride, last_lanes, depth.first + done > 0, ahead.next(),
                is_cold_ && done == 0, done + piece_ >= depth.count ? ending_at(at) : nullptr, packer_.errand()});
      }
    }
    if (odd_ > 0)
      multiply(OddColumns<T>{a, rows.count, odd_packed(), odd_, depth.count, sums.from(0, whole), depth.first > 0,
                             ending_at(whole)});
  }

  const Product<T>& p_;
  const Panels<T>& b_;
  const Ending<T>* ending_;
  Blocking blocking_;
  int64_t stride_;  // the most columns, filled up to whole vectors
  T* packed_;
  T* spare_;  // for the next block
  T* own_sums_;
  T* room_;

  // Of the present task.
  Range rows_{};
  int64_t odd_ = 0;  // the last columns, which are in no panel
  PanelCuts<T> cuts_{1};
  int64_t most_rows_ = 0;  // of a tile
  Matrix<T> sums_{};

  Block block_{};
  Block next_{};
  bool is_last_ = false;  // of the task's blocks
  bool is_cold_ = false;
  bool is_packed_ = false;  // the next block, by the end of this one
  int64_t piece_ = 0;       // of the depth
  BlockPacker<T> packer_;
  Lookahead ahead_[3];  // for the next block, and the two targets
};

}  // namespace

template <class T>
bool multiply(const Product<T>& p, const Panels<T>& b) {
  constexpr int64_t kPanel = kWidestPanel<T>;
  constexpr int64_t kMostOwnRows = 64 * kBand;
  const bool is_large = (p.rows * p.columns + p.columns * p.depth) * int64_t{sizeof(T)} > packed_bytes();
  const bool packs_ahead = is_large && p.rows <= kMostRowsToPackAhead && b.plain().data != nullptr;
  const int64_t packed = packed_bytes() / (packs_ahead ? 3 : 1) / int64_t{sizeof(T)};
  const int64_t deepest = packs_ahead ? kSumLength : 3 * kSumLength;
  const int64_t most_panels =
      std::clamp<int64_t>(packed / std::min(p.depth, deepest) / kPanel, 1, kMostColumns / kPanel);
  // A last block of less than a vector joins the one before it.
  const int64_t panels = std::max<int64_t>(1, (p.columns + kPanel - kLanes<T>) / kPanel);
  const int64_t columns = divide_up(panels, divide_up(panels, most_panels)) * kPanel;
  const int64_t blocks = divide_up(panels * kPanel, columns);
  const int64_t fitting = std::max(kSumLength, packed / std::min(columns, round_up(p.columns, kLanes<T>)));
  const Blocking blocking{std::min(p.depth, round_up(divide_up(p.depth, divide_up(p.depth, fitting)), kLanes<T>)),
                          std::max(std::min(columns, p.columns), p.columns - (blocks - 1) * columns), is_large,
                          packs_ahead};

  const int64_t work = std::max(p.work(), p.rows * p.depth * int64_t{sizeof(T)} / 2);
  const int64_t shared = rows_per_task(p.rows, blocks, work, blocks * columns - p.columns < columns / 4);
  const int64_t rows = p.c != nullptr ? shared : std::min(round_up(shared, kBand), kMostOwnRows);
  const int64_t bands = divide_up(p.rows, rows);
  const auto columns_of = [&](int64_t task) -> Range {
    const int64_t block = task % blocks;
    return {block * columns, block == blocks - 1 ? p.columns - block * columns : columns};
  };
  return parallel_for(blocks * bands, work, [&](int64_t begin, int64_t end) {
    Multiplier<T> multiplier(p, b, blocking, std::min(rows, p.rows));
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / blocks * rows;
      multiplier.run({row, std::min(rows, p.rows - row)}, columns_of(task),
                     task + 1 < end ? columns_of(task + 1) : Range{});
    }
    return true;
  });
}

template bool multiply(const Product<float>&, const Panels<float>&);
template bool multiply(const Product<double>&, const Panels<double>&);

}  // namespace legato::cpu::LEGATO_ISA
