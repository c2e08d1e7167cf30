// Rows of a table, by their ids.
#include <algorithm>

#include "operator.h"
#include "rows.h"

namespace {

class Embed : public Operator {
  void shapes(Call& call) const override {
    call.expect("table", {Size(call.setting("words")), Size(call.setting("units"))});
    Shape shape = call.shape("ids");
    shape.push_back(call.length("table", 1));
    call.gives("result", shape);
  }

  void forward(Call& call) override {
    Matrix table = call["table"], result = call["result"];
    const int32_t* ids = call.integers("ids", 0, table.rows - 1);
    in_parallel(result.size(), [&](Thread thread) {
      for (Size i : thread.share(result.rows)) std::copy_n(table[ids[i]], table.columns, result[i]);
    });
  }

  // Each thread owns some words, so the order of every sum is fixed. A word's sum is whole before
  // it is added to the table's gradient.
  void backward(Call& call) override {
    Matrix given = call["d result"];
    Target table = call.target("table");
    if (!table) return;
    const int32_t* ids = call.integers("ids", 0, table.rows - 1);
    in_parallel(given.size() + !table.add * table.size(), [&](Thread thread) {
      Range words = thread.share(table.rows);
      if (!table.add) std::fill(table[words.first], table[words.last], 0);
      std::vector<std::pair<Size, Size>> own;
      for (Size i : Range{0, given.rows}) {
        if (ids[i] >= words.first && ids[i] < words.last) own.push_back({ids[i], i});
      }
      std::sort(own.begin(), own.end());
      Buffer total(1, table.columns);
      for (auto next = own.begin(); next != own.end();) {
        Size word = next->first;
        std::fill_n(total[0], table.columns, 0);
        for (; next != own.end() && next->first == word; ++next) {
          add_scaled(total[0], given[next->second], 1, table.columns);
        }
        add_scaled(table[word], total[0], 1, table.columns);
      }
    });
  }
};

const bool registered = register_operator<Embed>("embed", {{"table"}});

}  // namespace
