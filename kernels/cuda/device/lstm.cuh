#pragma once

#include "kernels/cuda/device/teams.cuh"

namespace troupe::kernels::cuda::device {

/// A team takes one unit of one item. A warp first multiplies the state by the unit's weights. A
/// lone thread finds that product in `fed`. The gates are input, output, forget and cell.
template <class T, int team>
void lstm_step(const LstmArguments& arguments) {
  const Int hidden = arguments.hidden;
  const Int unit = thread_number() / team % hidden;
  const Int item = thread_number() / team / hidden;
  if (item >= arguments.items) return;
  const auto read = [](const void* data, Int at) { return widen(static_cast<const T*>(data)[at]); };

  Wide<T> gates[4];
#pragma unroll
  for (int gate = 0; gate < 4; ++gate) {
    const Int row = gate * hidden + unit;
    Wide<T> sum = 0;
    for (Int at = threadIdx.x % team; team > 1 && at < hidden; at += team)
      sum += read(arguments.weights, row * hidden + at) *
             read(arguments.h, item * arguments.h_stride + at);
    gates[gate] = sum_across<team>(sum) + read(arguments.fed, item * arguments.fed_stride + row);
    if (arguments.bias != nullptr) gates[gate] += read(arguments.bias, row);
  }
  if (threadIdx.x % team != 0) return;
  T& stored = static_cast<T*>(arguments.c)[item * arguments.c_stride + unit];
  const Wide<T> c = sigmoid(gates[0]) * tanh(gates[3]) + sigmoid(gates[2]) * widen(stored);
  stored = narrow<T>(c);
  static_cast<T*>(arguments.next)[item * arguments.next_stride + unit] =
      narrow<T>(sigmoid(gates[1]) * tanh(c));
}

}  // namespace troupe::kernels::cuda::device
