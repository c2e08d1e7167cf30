#include "frozen.h"

#include <map>
#include <mutex>
#include <tuple>

namespace {

struct Frozen {
  const float* end;
  using View = std::tuple<const float*, Size, Size, Size, bool, Precision>;
  std::map<View, std::shared_ptr<const Buffer>> packed = {};
};

std::mutex in_use;
// By their first address, downward. It is never destroyed, as MXNet's threads outlive `main`.
auto& arrays = *new std::map<const float*, Frozen, std::greater<>>;

}  // namespace

std::shared_ptr<const Buffer> packed_if_frozen(Factor right, Precision precision,
                                               const std::function<Buffer()>& pack) {
  auto [data, rows, columns, stride] = right.stored;
  std::lock_guard lock(in_use);
  auto array = arrays.lower_bound(data);
  if (array == arrays.end() || data >= array->second.end) return nullptr;
  auto& packed = array->second.packed[{data, rows, columns, stride, right.transposed, precision}];
  if (!packed) packed = std::make_shared<Buffer>(pack());
  return packed;
}

extern "C" {

[[gnu::visibility("default")]] void freeze(const float* first, const float* end) {
  std::lock_guard lock(in_use);
  arrays.insert_or_assign(first, Frozen{end});
}

[[gnu::visibility("default")]] void thaw(const float* first) {
  std::lock_guard lock(in_use);
  arrays.erase(first);
}
}
