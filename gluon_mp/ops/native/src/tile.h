// The innermost part of a product: a few rows of sums, which stay in the CPU's registers.
#pragma once

#include "threads.h"

// In bfloat16 both factors are rounded, and two neighbours along the depth share one float's cell.
enum class Precision { kFloat32, kBfloat16 };

constexpr Size kTileRows = 6;

// Each sum takes its products one after another, so its bits do not depend on the tile it is in.
struct Tile {
  Size rows, panels, steps;  // A panel is kLine columns, and a step one cell of the depth.
  const float* left;
  Size left_row, left_step;  // Strides, as are all the sizes below.
  const float* right;        // Panel after panel, each (steps, kLine).
  Size right_panel;
  const float* ahead;  // What a later tile reads, and this one brings into the cache.
  Size ahead_step;     // In bytes.
  const float* begun;  // The sums over earlier steps, if there were any.
  Size begun_row;
  float* result;
  Size result_row;
  float scale;
  bool add;
};

struct TileKernel {
  void (*compute)(const Tile&);
  Size panels;  // The most in a tile.
};

// The fastest for this CPU. Without instructions for bfloat16, it imitates them.
TileKernel tile_kernel(Precision precision);
