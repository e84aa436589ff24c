#include <algorithm>
#include <cmath>

#include "kernels/copy.hpp"
#include "kernels/cpu/order.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/sparse/sparse_rows.hpp"
#include "messaging/tensor/convert.hpp"
#include "support/fail.hpp"
#include "troupe/ops/vision.hpp"

namespace troupe::kernels::cpu {
namespace {

struct Corners {
  Corners(const float* numbers, bool is_centred) {
    for (const int axis : {0, 1}) {
      const float a = is_centred ? numbers[axis] - numbers[axis + 2] / 2 : numbers[axis];
      const float b = is_centred ? numbers[axis] + numbers[axis + 2] / 2 : numbers[axis + 2];
      std::tie(low[axis], high[axis]) = std::minmax(a, b);
    }
  }

  float area_shared_with(const Corners& other) const {
    const auto side = [&](int axis) {
      return std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]),
                      0.0F);
    };
    return side(0) * side(1);
  }

  /// Intersection over union.
  float overlap(const Corners& other) const {
    const float shared = area_shared_with(other);
    return shared > 0 ? shared / (area_shared_with(*this) + other.area_shared_with(other) - shared)
                      : 0;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

void suppress_boxes(Call& call) {
  const auto setting = [&](std::size_t input, double usual) {
    return call.has(input) ? to_doubles(call.input(input)).front() : usual;
  };
  const double most = setting(2, 0);
  const double most_overlap = setting(3, 0);
  const double floor = setting(4, -std::numeric_limits<double>::infinity());
  const Shape& shape = call.input(1).shape();
  std::vector<std::int64_t> chosen;
  for (std::int64_t list = 0; list < shape[0] * shape[1]; ++list) {
    const float* const scores = data_of<float>(call.input(1)) + list * shape[2];
    const float* const boxes = data_of<float>(call.input(0)) + list / shape[1] * shape[2] * 4;
    std::vector<std::int64_t> order;
    for (std::int64_t box = 0; box < shape[2]; ++box) {
      if (scores[box] > floor) order.push_back(box);
    }
    std::ranges::stable_sort(order, std::greater(), [&](std::int64_t box) { return scores[box]; });
    std::vector<Corners> kept;
    for (const std::int64_t box : order) {
      if (static_cast<double>(kept.size()) >= most) break;
      const Corners next(boxes + 4 * box, call.op<ops::NonMaxSuppression>().center_point_box);
      if (std::ranges::any_of(
              kept, [&](const Corners& better) { return better.overlap(next) > most_overlap; }))
        continue;
      kept.push_back(next);
      chosen.insert(chosen.end(), {list / shape[1], list % shape[1], box});
    }
  }
  call.set_output(0, list_of(call.context(), chosen).reshape({std::ssize(chosen) / 3, 3}));
}

/// Gives each cell of each box in each channel what `pool(plane, row, column)` says.
template <class MakePool>
void pool_boxes(Call& call, const std::vector<std::int64_t>& images, const MakePool& pool_for) {
  const Context& context = call.context();
  const Tensor x = converted(context, call.input(0), DType::float64);
  const Tensor y = context.allocate(DType::float64, call.output_shape());
  const Shape& shape = y.shape();
  const std::int64_t pixels = x.shape()[2] * x.shape()[3];
  context.for_each(shape[0], 32 * y.size() / shape[0], [&](std::int64_t box) {
    require(images[box] >= 0 && images[box] < x.shape()[0],
            "box {} is in image {}, but there are {}", box, images[box], x.shape()[0]);
    const auto pool = pool_for(box);
    for (std::int64_t plane = 0; plane < shape[1]; ++plane) {
      double* const cells = data_of<double>(y) + (box * shape[1] + plane) * shape[2] * shape[3];
      for (std::int64_t cell = 0; cell < shape[2] * shape[3]; ++cell) {
        cells[cell] = pool(data_of<double>(x) + (images[box] * shape[1] + plane) * pixels,
                           cell / shape[3], cell % shape[3]);
      }
    }
  });
  call.set_output(0, y);
}

/// The points at which the cells of a box are sampled, along one axis.
struct AlignedAxis {
  /// The two pixels around it, with their weights.
  using Point = std::array<std::pair<std::int64_t, double>, 2>;

  AlignedAxis(const ops::RoiAlign& op, double from, double to, std::int64_t cells,
              std::int64_t pixels) {
    const bool shifts = op.coordinate_transformation_mode == ops::RoiAlign::Coordinates::half_pixel;
    const double size = (to - from) * op.spatial_scale;
    const double cell = (shifts ? size : std::max(size, 1.0)) / static_cast<double>(cells);
    constexpr double most_samples = 1 << 12;
    const double wanted =
        op.sampling_ratio > 0 ? static_cast<double>(op.sampling_ratio) : std::ceil(cell);
    require(wanted <= most_samples,
            "a cell would have {} samples along a side, but the limit is {}", wanted, most_samples);
    per_cell = static_cast<std::int64_t>(std::max(wanted, 0.0));
    const auto last = static_cast<double>(pixels - 1);
    for (std::int64_t index = 0; index < cells * per_cell; ++index) {
      const double at = from * op.spatial_scale - (shifts ? 0.5 : 0) +
                        (static_cast<double>(index) + 0.5) * cell / wanted;
      Point& point = points.emplace_back();
      if (std::isnan(at) || at < -1 || at > last + 1) continue;
      const double inside = std::clamp(at, 0.0, last);
      const auto low = static_cast<std::int64_t>(inside);
      const double part = inside - std::floor(inside);
      point = {{{low, 1 - part}, {std::min(low + 1, pixels - 1), part}}};
    }
  }

  std::span<const Point> in_cell(std::int64_t cell) const {
    return std::span(points).subspan(cell * per_cell, per_cell);
  }

  std::int64_t per_cell;
  std::vector<Point> points;
};

struct AlignedBox {
  double operator()(const double* plane, std::int64_t row, std::int64_t column) const {
    double sum = 0;
    double peak = -std::numeric_limits<double>::infinity();
    for (const AlignedAxis::Point& y : rows.in_cell(row)) {
      for (const AlignedAxis::Point& x : columns.in_cell(column)) {
        for (const int corner : {0, 1, 2, 3}) {
          const double term = y[corner / 2].second * x[corner % 2].second *
                              plane[y[corner / 2].first * width + x[corner % 2].first];
          sum += term;
          if (exceeds(term, peak)) peak = term;
        }
      }
    }
    const std::int64_t count = rows.per_cell * columns.per_cell;
    return count == 0 ? 0 : averages ? sum / static_cast<double>(count) : peak;
  }

  AlignedAxis rows;
  AlignedAxis columns;
  std::int64_t width;
  bool averages;
};

void align_boxes(Call& call) {
  const auto& op = call.op<ops::RoiAlign>();
  const Shape& x = call.input(0).shape();
  require(x[2] > 0 && x[3] > 0, "there is nothing to sample");
  const std::vector<double> boxes = to_doubles(call.input(1));
  pool_boxes(call, to_integers(call.input(2)), [&](std::int64_t number) {
    const double* const box = &boxes[4 * number];
    return AlignedBox{{op, box[1], box[3], op.output_height, x[2]},
                      {op, box[0], box[2], op.output_width, x[3]},
                      x[3],
                      op.mode == ops::RoiAlign::Mode::avg};
  });
}

void take_box_maxima(Call& call) {
  const auto& op = call.op<ops::MaxRoiPool>();
  const Shape& x = call.input(0).shape();
  const Tensor boxes = converted(call.context(), call.input(1), DType::float32);
  const auto number = [&](std::int64_t box, std::size_t column) {
    return data_of<float>(boxes)[5 * box + column];
  };
  std::vector<std::int64_t> images;
  while (std::ssize(images) < boxes.shape()[0])
    images.push_back(convert_number<std::int64_t>(number(std::ssize(images), 0)));
  // In float32, whose roundings decide where cells end in other runtimes too.
  const auto span_of = [&](std::int64_t box, std::size_t axis, std::int64_t cell) {
    const float start = std::round(number(box, 2 - axis) * op.spatial_scale);
    const float size =
        std::max(std::round(number(box, 4 - axis) * op.spatial_scale) - start + 1, 1.0F) /
        static_cast<float>(op.pooled_shape[axis]);
    const auto inside = [&](float at) {
      return std::clamp<std::int64_t>(convert_number<std::int64_t>(start + at), 0, x[2 + axis]);
    };
    return std::pair(inside(std::floor(static_cast<float>(cell) * size)),
                     inside(std::ceil(static_cast<float>(cell + 1) * size)));
  };
  pool_boxes(call, images, [&](std::int64_t box) {
    return [&, box](const double* plane, std::int64_t row, std::int64_t column) {
      const auto [top, bottom] = span_of(box, 0, row);
      const auto [left, right] = span_of(box, 1, column);
      if (top >= bottom || left >= right) return 0.0;
      double peak = -std::numeric_limits<double>::infinity();
      for (std::int64_t y = top; y < bottom; ++y) {
        for (const double value : std::span(plane + y * x[3] + left, right - left))
          if (exceeds(value, peak)) peak = value;
      }
      return peak;
    };
  });
}

}  // namespace

void add_box_kernels(KernelRegistry& registry) {
  registry.add<ops::MaxRoiPool>(take_box_maxima);
  registry.add<ops::NonMaxSuppression>(suppress_boxes);
  registry.add<ops::RoiAlign>(align_boxes);
}

}  // namespace troupe::kernels::cpu
