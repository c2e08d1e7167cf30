// The layer onto the vocabulary, a tile of tokens at a time, so that its result is read from the
// cache.
#pragma once

#include <algorithm>

#include "operator.h"
#include "rows.h"

// Returns the number of tokens.
inline Size check_output_layer(const Call& call) {
  Size tokens = call.length("hidden", 0), units = call.length("hidden", -1);
  Size words = call.setting("words");
  if (call["hidden"].rows != tokens) call.expect("hidden", {tokens, units});
  call.expect("weight", {words, units});
  call.expect("bias", {words});
  return tokens;
}

// Calls `use(token, logits)`. The logits are put in `kept`, if that is given.
inline void for_each_token(const Call& call, Matrix kept,
                           const std::function<void(Size, float*)>& use) {
  constexpr Size kTile = 512;
  Matrix hidden = call["hidden"], weight = call["weight"];
  const float* bias = call["bias"].data;
  auto packed = Packed::if_frozen(transposed(weight), call.precision());
  Size words = weight.rows, tiles = (hidden.rows + kTile - 1) / kTile;
  Buffer room(kept ? 0 : std::min(kTile, hidden.rows), whole_lines(words));
  for (Size tile : Range{0, tiles}) {
    Range tokens = Thread{tile, tiles}.share(hidden.rows);
    Matrix logits = kept ? kept.rows_in(tokens) : room.matrix().rows_in({0, tokens.size()});
    in_parallel(product_cost(logits.rows, words, hidden.columns), [&](Thread thread) {
      multiply(thread, hidden.rows_in(tokens), packed,
               with_bias(logits.columns_in({0, words}), bias));
    });
    in_parallel(4 * logits.size(), [&](Thread thread) {
      for (Size row : thread.share(logits.rows)) use(tokens.first + row, logits[row]);
    });
  }
}
