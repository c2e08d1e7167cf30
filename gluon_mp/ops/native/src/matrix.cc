#include "matrix.h"

#include <algorithm>
#include <iterator>

#include "frozen.h"
#include "packing.h"
#include "rows.h"

namespace {

// Each thread reads its rows of one factor and its columns of the other, so squares are best.
Block block_of(Thread thread, Size rows, Size columns) {
  auto read = [&](Size down) { return rows / down + columns / (thread.count / down); };
  Size down = thread.count;
  for (Size other = 1; other < thread.count; ++other) {
    if (thread.count % other == 0 && read(other) < read(down)) down = other;
  }
  return {Thread{thread.index % down, down}.share(rows),
          Thread{thread.index / down, thread.count / down}.share(columns, kLine)};
}

// A product is made in blocks. These bound the room that it needs, and keep the panels that all
// rows are multiplied by in the second-level cache.
constexpr Size kBlockRows = 768, kBlockColumns = 3072, kBlockSteps = 512, kCachedCells = 1 << 16;
// A block is fetched during the one before it, so a short product needs short blocks.
constexpr Size kFewRows = 96, kCellsForFewRows = 1 << 12;

// Calls `use` with even parts of at most `most`, which is a multiple of `step`.
template <typename Use>
void in_parts(Range whole, Size most, Size step, Use use) {
  if (whole.size() <= most) return use(whole);
  Size parts = (whole.size() + most - 1) / most;
  for (Size part : Range{0, parts}) {
    Range own = Thread{part, parts}.share(whole.size(), step);
    use(Range{whole.first + own.first, whole.first + own.last});
  }
}

// Memory that a thread keeps from one product to the next.
struct Room {
  float* of(Size floats) {
    if (floats > buffer.matrix().size()) buffer = Buffer(1, floats);
    return buffer[0];
  }
  Buffer buffer;
};

thread_local Room left_pairs, right_pairs, strips, panels, unfinished, biases;

// Some steps and columns of a factor whose rows are the depth.
Factor cells_of(Factor factor, Range steps, Range columns, Precision precision, Room& room) {
  if (precision == Precision::kFloat32) return factor.part(steps, columns);
  Range depth = {2 * steps.first, std::min(2 * steps.last, factor.rows())};
  return in_pairs(factor.part(depth, columns), room.of(steps.size() * columns.size()));
}

// Tile after tile, with the factors and the scale of `first`. `begun` has whole lines.
// If it has panels `ahead`, the tiles fetch as many of those as they read themselves, at an even
// pace: a few rows take as long over their weights as memory does.
void sweep(TileKernel kernel, Tile first, Size strip_size, Matrix begun, Target result) {
  Tile tile = first;
  Size wanted = first.ahead ? whole_lines(result.columns) / kLine : 0, fetched = 0, part = 0;
  Size parts = std::max<Size>(1, (result.rows + kTileRows - 1) / kTileRows / kernel.panels);
  tile.ahead_step = (kLine * sizeof(float) + parts - 1) / parts;
  tile.begun_row = begun.stride;
  for (Size row = 0; row < result.rows; row += kTileRows, tile.left += strip_size) {
    tile.rows = std::min(kTileRows, result.rows - row);
    for (Size column = 0; column < result.columns; column += kernel.panels * kLine) {
      Size columns = std::min(kernel.panels * kLine, result.columns - column);
      tile.panels = whole_lines(columns) / kLine;
      tile.right = first.right + column / kLine * first.right_panel;
      tile.ahead = fetched < wanted ? first.ahead + fetched * first.right_panel : tile.right;
      tile.ahead += part * tile.steps * tile.ahead_step / sizeof(float);
      if (++part == parts) part = 0, ++fetched;
      tile.begun = begun ? begun[row] + column : nullptr;
      alignas(64) float edge[kTileRows][4 * kLine];  // For a tile that is wider than the result.
      bool fits = columns % kLine == 0;
      tile.result = fits ? result[row] + column : edge[0];
      tile.result_row = fits ? result.stride : std::size(edge[0]);
      tile.add = fits && result.add;
      kernel.compute(tile);
      for (Size i : Range{0, fits ? 0 : tile.rows}) {
        float* to = result[row + i] + column;
        result.add ? add_scaled(to, edge[i], 1, columns) : scaled(to, edge[i], 1, columns);
      }
    }
  }
}

// `take(steps, columns, tile)` gives the tile those panels of the right factor.
template <typename Take>
void multiply_block(Factor left, Take take, Target result, Block block, Precision precision,
                    float scale) {
  TileKernel kernel = tile_kernel(precision);
  Size depth = steps_in(left.columns(), precision), width = whole_lines(block.columns.size());
  Size rows = block.rows.size();
  Matrix sums = {depth > kBlockSteps ? unfinished.of(rows * width) : nullptr, rows, width, width};
  Matrix bias = {result.bias ? biases.of(width) : nullptr, rows, width, 0};
  if (bias) {
    std::fill_n(bias.data, width, 0);
    std::copy_n(result.bias + block.columns.first, block.columns.size(), bias.data);
  }
  in_parts({0, depth}, kBlockSteps, 1, [&](Range steps) {
    Factor own = cells_of(left.flipped(), steps, block.rows, precision, left_pairs);
    Tile tile = {};
    tile.steps = steps.size(), tile.scale = steps.last == depth ? scale : 1;
    tile.left = own.stored.data, tile.left_row = own.stored.stride, tile.left_step = 1;
    Size strip_size = kTileRows * own.stored.stride;
    if (!own.transposed) {  // Then a row's values are far apart.
      float* packed = strips.of((rows + kTileRows) * steps.size());
      pack_strips(own.stored, packed);
      tile.left = packed, tile.left_row = 1, tile.left_step = kTileRows;
      strip_size = kTileRows * steps.size();
    }
    Size cells = rows > kFewRows ? kCachedCells : kCellsForFewRows, step = kernel.panels * kLine;
    Size cached = (cells / steps.size() / step + 1) * step;
    in_parts(block.columns, cached, step, [&](Range columns) {
      take(steps, columns, tile);
      auto part = [&](Matrix all) {
        Size first = columns.first - block.columns.first;
        return all ? all.columns_in({first, first + whole_lines(columns.size())}) : all;
      };
      Target done = {result.rows_in(block.rows).columns_in(columns), result.add};
      sweep(kernel, tile, strip_size, part(steps.first ? sums : bias),
            steps.last == depth ? done : Target(part(sums)));
    });
  });
}

template <typename Take>
Block multiply_share(Thread thread, Factor left, Take take, Target result, Precision precision,
                     float scale) {
  Block own = block_of(thread, result.rows, result.columns);
  if (!result || !own.rows.size() || !own.columns.size()) return {};
  in_parts(own.rows, kBlockRows, kTileRows, [&](Range rows) {
    in_parts(own.columns, kBlockColumns, kLine, [&](Range columns) {
      multiply_block(left, take, result, {rows, columns}, precision, scale);
    });
  });
  return own;
}

auto packing(Factor right, Precision precision) {
  return [=](Range steps, Range columns, Tile& tile) {
    tile.right_panel = panel_size(steps.size());
    float* room = panels.of(whole_lines(columns.size()) / kLine * tile.right_panel);
    pack_panels(cells_of(right, steps, columns, precision, right_pairs), room);
    tile.right = room;
  };
}

Buffer all_panels(Factor right, Precision precision) {
  Range steps = {0, steps_in(right.rows(), precision)};
  Buffer panels(whole_lines(right.columns()) / kLine, panel_size(steps.size()));
  in_parallel(right.stored.size(), [&](Thread thread) {
    for (Size panel : thread.share(panels.matrix().rows)) {
      Range columns = {panel * kLine, std::min((panel + 1) * kLine, right.columns())};
      pack_panels(cells_of(right, steps, columns, precision, right_pairs), panels[panel]);
    }
  });
  return panels;
}

auto taking_from(Matrix panels) {
  return [=](Range steps, Range columns, Tile& tile) {
    tile.right = panels[columns.first / kLine] + steps.first * kLine;
    tile.right_panel = panels.stride;
    Size count = whole_lines(columns.size()) / kLine;
    bool has_more = columns.first / kLine + 2 * count <= panels.rows;
    tile.ahead = has_more ? tile.right + count * panels.stride : nullptr;
  };
}

}  // namespace

Buffer::Buffer(Size rows, Size columns) {
  void* data = nullptr;
  if (posix_memalign(&data, kLine * sizeof(float), rows * columns * sizeof(float))) {
    fail("Out of memory for " + std::to_string(rows * columns) + " floats.");
  }
  owned_.reset(static_cast<float*>(data));
  matrix_ = {owned_.get(), rows, columns, columns};
}

Packed::Packed(Factor right, Precision precision) : Packed(if_frozen(right, precision)) {
  if (!panels) panels = std::make_shared<Buffer>(all_panels(right, precision));
}

Packed Packed::if_frozen(Factor right, Precision precision) {
  Packed packed;
  packed.factor = right, packed.precision = precision;
  packed.panels = packed_if_frozen(right, precision, [&] { return all_panels(right, precision); });
  return packed;
}

Block multiply(Thread thread, Factor left, Factor right, Target result, float scale) {
  Precision exact = Precision::kFloat32;
  return multiply_share(thread, left, packing(right, exact), result, exact, scale);
}

Block multiply(Thread thread, Precision precision, Factor left, Factor right, Target result) {
  return multiply_share(thread, left, packing(right, precision), result, precision, 1);
}

Block multiply(Thread thread, Factor left, const Packed& right, Target result) {
  if (!right.panels) return multiply(thread, right.precision, left, right.factor, result);
  return multiply_share(thread, left, taking_from(*right.panels), result, right.precision, 1);
}

void sum_rows(Thread thread, Matrix matrix, float* sums, const float* weights) {
  Range columns = thread.share(matrix.columns, kLine);
  if (!sums || !columns.size()) return;
  Matrix own = matrix.columns_in(columns);
  std::fill_n(sums += columns.first, own.columns, 0);
  for (Size row : Range{0, own.rows}) {
    add_scaled(sums, own[row], weights ? weights[row] : 1, own.columns);
  }
}
