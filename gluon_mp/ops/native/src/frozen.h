// Weights that no longer change. Packing one takes longer than its product with a few rows, so it
// is done once, at the first product. library.py says which they are.
#pragma once

#include <functional>

#include "matrix.h"

// What `pack` made of this factor, if it lies in a frozen array. Otherwise null.
std::shared_ptr<const Buffer> packed_if_frozen(Factor right, Precision precision,
                                               const std::function<Buffer()>& pack);
