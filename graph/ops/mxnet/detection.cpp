#include "graph/ops/mxnet/operators.hpp"

namespace troupe::mxnet {
namespace {

constexpr double no_score = -std::numeric_limits<double>::infinity();

/// The rows of each batch in descending order of `keys`, which are [batch, row]; and those keys.
Terms sorted_rows(Term rows, Term keys) {
  const Terms ranking = emit(ops::TopK{}, {keys, keys.shape(1)}, 2);
  return {emit(ops::GatherND{1}, {rows, ranking[1].unsqueezed({2})}), ranking[0]};
}

Term in_other_format(Term rows, std::int64_t start, bool to_centres) {
  const Term a = rows.sliced(2, start, start + 2);
  const Term b = rows.sliced(2, start + 2, start + 4);
  return ir::concat(2, {rows.sliced(2, 0, start), to_centres ? (a + b) / 2 : a - b / 2,
                        to_centres ? b - a : a + b / 2, rows.sliced(2, start + 4, ir::to_the_end)});
}

/// The boxes that survive come first, best first, and the other rows are -1.
Terms suppress(const Node& node) {
  const Term x = node[0];
  const std::int64_t start = node.integer("coord_start");
  const std::int64_t id_index = node.integer("id_index");
  const bool is_centred = node.choice("in_format", {"corner", "center"}) == 1;
  const Term given = x.shaped({-1, x.length(-2), x.length(-1)});
  const Term own = given.picked(2, node.integer("score_index")).as(DType::float32);
  Term valid = where(own > node.real("valid_thresh"), own, no_score);
  if (id_index >= 0)
    valid = where(equals(given.picked(2, id_index).as(DType::int64), node.integer("background_id")),
                  no_score, valid);
  const Terms sorted = sorted_rows(given, valid);
  const Term rows = sorted[0];
  const Term count = rows.length(1);
  Term scores = sorted[1];
  if (node.integer("topk") > 0)
    scores = where(count.counted() < node.integer("topk"), scores, no_score);
  scores = scores.unsqueezed({1});
  if (id_index >= 0 && !node.flag("force_suppress")) {
    const Term ids = rows.picked(2, id_index).as(DType::int64);
    scores = where(equals(ids.unsqueezed({1}), emit(ops::Unique{}, {ids}).unsqueezed({1})), scores,
                   no_score);
  }
  const Term chosen = emit(ops::NonMaxSuppression{is_centred},
                           {rows.sliced(2, start, start + 4).as(DType::float32), scores, count,
                            own.number(node.real("overlap_thresh")), own.number(no_score)});
  const Term marks = emit(ops::ScatterND{}, {own.zeros(), chosen.picked(1, chosen.integers({0, 2})),
                                             own.number(1).expanded(chosen.shape(0, 1))});
  const Terms packed = sorted_rows(rows, marks);
  const bool to_centres = node.choice("out_format", {"corner", "center"}) == 1;
  const Term result =
      to_centres == is_centred ? packed[0] : in_other_format(packed[0], start, to_centres);
  return {where(packed[1].unsqueezed({2}) > 0, result, -1).reshaped_like(x)};
}

Terms align_regions(const Node& node) {
  if (node.flag("position_sensitive"))
    fail(ErrorCode::unsupported, "position_sensitive is not supported");
  using ops::RoiAlign;
  const Integers size = node.per_axis("pooled_size", 2, 1);
  const RoiAlign op{RoiAlign::Mode::avg,
                    node.flag("aligned") ? RoiAlign::Coordinates::half_pixel
                                         : RoiAlign::Coordinates::output_half_pixel,
                    size[0],
                    size[1],
                    std::max<std::int64_t>(node.integer("sample_ratio"), 0),
                    node.single("spatial_scale")};
  return {emit(op, {node[0], node[1].sliced(1, 1, 5), node[1].picked(1, 0).as(DType::int64)})};
}

}  // namespace

Translations detection_operators() {
  constexpr auto of_images = Translation::Rank::of_images;
  return {
      {"_contrib_box_nms _contrib_box_non_maximum_suppression", "data",
       "overlap_thresh=0.5 valid_thresh=0 topk=-1 coord_start=2 score_index=1 id_index=-1 "
       "background_id=-1 force_suppress=False in_format=corner out_format=corner",
       suppress},
      {"ROIPooling", "data rois", "pooled_size spatial_scale",
       [](const Node& node) {
         return Terms{
             emit(ops::MaxRoiPool{node.integers("pooled_size"), node.single("spatial_scale")},
                  node.inputs())};
       },
       of_images},
      {"_contrib_ROIAlign", "data rois",
       "pooled_size spatial_scale sample_ratio=-1 position_sensitive=False aligned=False",
       align_regions, of_images},
  };
}

}  // namespace troupe::mxnet
