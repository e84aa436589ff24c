// What the manual's code takes for granted. It is compiled, and never run.

#include <iostream>
#include <troupe/generator.hpp>
#include <troupe/troupe.hpp>

namespace manual {

using namespace std::chrono_literals;
using namespace troupe;

extern Runtime runtime;
extern Graph graph;
extern Model model;
extern const Tensor noise;

Tensor blur(const Tensor& image);
void project(const Tensor& data, const Tensor& weight, std::span<float> result);
Item decode(const Item& item);
void crop_each_face(const Item& item, Emitter& out);
Item list_names(const Item& origin, const std::vector<Result>& parts);
Item write_caption(const Item& item);

struct Batch {
  Tensor x;
  Tensor labels;
};

void from_onnx_runtime_1(Tensor ids, Inputs inputs) {
#include "manual/from-onnx-runtime-1.inc"
}

void api_1() {
#include "manual/api-1.inc"
}

void api_2(std::string download) {
#include "manual/api-2.inc"
}

void classical_models_1(Tensor rows) {
#include "manual/classical-models-1.inc"
}

void api_4() {
#include "manual/api-4.inc"
}

void api_3(Inputs inputs, std::vector<Tensor> frames, void (*show)(const Result&)) {
#include "manual/api-3.inc"
}

void api_5(Tensor weights) {
#include "manual/api-5.inc"
}

void api_6() {
#include "manual/api-6.inc"
}

void control_flow_2(Symbol score) {
#include "manual/control-flow-2.inc"
}

void control_flow_1(Symbol rows, Symbol zero, Symbol x, Symbol limit, Symbol is_negative) {
#include "manual/control-flow-1.inc"
}

void custom_operators_1(Symbol image, Symbol x) {
#include "manual/custom-operators-1.inc"
}

void custom_operators_2(Symbol image, Symbol x) {
#include "manual/custom-operators-2.inc"
}

void custom_operators_3(Array x, Array w, Array dy, Array dx, Array dw) {
#include "manual/custom-operators-3.inc"
}

void debugging_1() {
#include "manual/debugging-1.inc"
}

void devices_1() {
#include "manual/devices-1.inc"
}

void devices_2() {
#include "manual/devices-2.inc"
}

void imperative_1() {
#include "manual/imperative-1.inc"
}

void imperative_2(Array scores, Array existing, Symbol x) {
#include "manual/imperative-2.inc"
}

void imperative_3(Array rows, Array zero) {
#include "manual/imperative-3.inc"
}

void mxnet_1() {
#include "manual/mxnet-1.inc"
}

void mxnet_2(Symbol left, Symbol right, Symbol matrix) {
#include "manual/mxnet-2.inc"
}

void pipelines_1(Tensor bytes, void (*show)(const Delivery&)) {
#include "manual/pipelines-1.inc"
}

void pipelines_5() {
#include "manual/pipelines-5.inc"
}

void pipelines_2(Model identifier, Model describer) {
  const std::vector<Stage> branching =
#include "manual/pipelines-2.inc"
      ;
}

void pipelines_3(Model reader, Item (*extract_text)(const Item&),
                 Item (*add_to_index)(const Item&)) {
  const std::vector<Stage> routed =
#include "manual/pipelines-3.inc"
      ;
}

void pipelines_4(Model listener, Tensor frame, Tensor sound, void (*show)(const Delivery&)) {
#include "manual/pipelines-4.inc"
}

void pipelines_6() {
  const stages::Infer stateful =
#include "manual/pipelines-6.inc"
      ;
}

void pipelines_7(const Pipeline& pipeline) {
#include "manual/pipelines-7.inc"
}

void sparse_1(Tensor dense) {
#include "manual/sparse-1.inc"
}

void generation_1() {
#include "manual/generation-1.inc"
}

void generation_2(Tensor features) {
#include "manual/generation-2.inc"
}

void generation_3(Generator generator) {
#include "manual/generation-3.inc"
}

void language_models_1() {
#include "manual/language-models-1.inc"
}

void tokenizers_1() {
#include "manual/tokenizers-1.inc"
}

void training_1(std::vector<Batch> batches) {
#include "manual/training-1.inc"
}

void training_2(Symbol images, Symbol labels) {
#include "manual/training-2.inc"
}

void training_3(Symbol loss, Symbol weights, Symbol bias) {
#include "manual/training-3.inc"
}

void training_4(Array w, Array x, Array rate) {
#include "manual/training-4.inc"
}

void training_5() {
#include "manual/training-5.inc"
}

void workers_1() {
#include "manual/workers-1.inc"
}

void workers_2() {
#include "manual/workers-2.inc"
}

void workers_3() {
#include "manual/workers-3.inc"
}

}  // namespace manual
