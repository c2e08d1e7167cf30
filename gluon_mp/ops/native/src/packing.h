// Copies of a product's factors, in the order in which tiles read them.
#pragma once

#include "matrix.h"

inline Size steps_in(Size depth, Precision precision) {
  return precision == Precision::kBfloat16 ? (depth + 1) / 2 : depth;
}

// The floats from one panel to the next. The extra line keeps them in different sets of the cache.
inline Size panel_size(Size steps) { return (steps + 1) * kLine; }

// Of a factor whose rows are the depth: the same in bfloat16, with two of those rows in each.
Factor in_pairs(Factor factor, float* room);
// The last panel is filled up with zeros.
void pack_panels(Factor right, float* panels);
// From (steps, rows) to strips that are (steps, kTileRows).
void pack_strips(Matrix left, float* strips);
