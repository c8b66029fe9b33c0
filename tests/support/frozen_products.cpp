// Multiplies by frozen matrices with no Python, so that it can run under an emulator. It comes after an
// engine's source. For each case it reads five int64s (count, depth, columns, transposed, accumulate), the
// matrix, its two scales, the left side and the first values of the result, and it writes the result.
#include <stdio.h>

using namespace mklrnn;

template <class T>
std::vector<T> take(i64 count) {
  std::vector<T> items(count);
  items.resize(fread(items.data(), sizeof(T), count, stdin));
  return items;
}

int main() {
  using Given = MKLRNN_FORMAT::Given;
  for (std::vector<i64> sizes; !(sizes = take<i64>(5)).empty();) {
    const i64 count = sizes[0], depth = sizes[1], columns = sizes[2], transposed = sizes[3],
              item = sizeof(Given);
    auto codes = take<Given>(depth * columns);
    const auto row_scales = take<float>(depth), column_scales = take<float>(columns);
    auto x = take<float>(count * depth), result = take<float>(count * columns);

    FrozenArray frozen = {true, {}};
    frozen.scales[transposed] = row_scales.data();
    frozen.scales[!transposed] = column_scales.data();
    Engine* const engine = mklrnn_new_engine(&frozen, 1);
    const Array array = {reinterpret_cast<char*>(codes.data()),
                         {(transposed ? depth : columns) * item, item}};
    for (i64 part = 0; part < 2; ++part) {
      const Range strip = share(columns, part, 2, engine->column_unit);
      if (!strip.size) continue;
      Matrix matrix = {nullptr, depth, strip.size};
      engine->keep({0, 0, 0, depth, columns, transposed}, array, strip, matrix);
      std::vector<char*> left, out;
      for (i64 i = 0; i < count; ++i) {
        left.push_back(reinterpret_cast<char*>(&x[i * depth]));
        out.push_back(reinterpret_cast<char*>(&result[i * columns + strip.first]));
      }
      const Factor factor = {left.data(), &matrix};
      const Sum sum = {out.data(), {&factor, 1}, bool(sizes[4])};
      engine->multiply({&sum, 1}, count, part);
    }
    mklrnn_delete_engine(engine);
    fwrite(result.data(), sizeof(float), result.size(), stdout);
  }
}
