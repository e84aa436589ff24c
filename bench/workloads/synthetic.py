"""Small graphs that show the executor's own costs, in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx

CHAIN_LENGTH = 1000
LSTM_WIDTH = 128
LSTM_STEPS = 100
STAGE_WIDTH = 4096
STAGE_LENGTH = 8
TANH_WIDTH = 64
NESTED_WIDTH = 256
PRODUCT_SIDE = 1536


def _save(path: Path, text: str, **shapes: tuple[int, ...]) -> None:
    """Each keyword is a weight, which gets small seeded values."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    generator = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = generator.uniform(-0.1, 0.1, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path.write_bytes(model.SerializeToString())


def chain(path: Path, count: int = CHAIN_LENGTH) -> None:
    steps = ["Add(x{}, a)", "Relu(x{})", "Mul(x{}, b)", "Neg(x{})"]
    nodes = " ".join(f"x{at + 1} = {steps[at % 4].format(at)}" for at in range(count))
    text = f"chain (float[16] x0) => (float[16] x{count}) {{ {nodes} }}"
    _save(path, text, a=(16,), b=(16,))


def wide(path: Path, count: int) -> None:
    """`count` nodes: branches of two from one input, and a Concat. No two branches are alike."""
    branches = range(count // 2)
    constants = ", ".join(f"float c{at} = {{{at / count:.6f}}}" for at in branches)
    nodes = " ".join(f"s{at} = Add(x0, c{at}) t{at} = Tanh(s{at})" for at in branches)
    join = f"y = Concat <axis = 0> ({', '.join(f't{at}' for at in branches)})"
    _save(path, f"wide (float[16] x0) => (float[?] y) <{constants}> {{ {nodes} {join} }}")


def product(path: Path) -> None:
    square = f"float[{PRODUCT_SIDE}, {PRODUCT_SIDE}]"
    text = f"product ({square} x) => ({square} y) {{ y = MatMul(x, W) }}"
    _save(path, text, W=(PRODUCT_SIDE, PRODUCT_SIDE))


def camera(path: Path) -> None:
    """From a frame of bytes to what an image classifier takes."""
    text = """<ir_version: 8, opset_import: ["" : 18]>
        camera (uint8[batch, height, width, 3] frame) => (float[batch, 3, 224, 224] images)
        <int64[2] side = {224, 224},
         float[3, 1, 1] mean = {123.675, 116.28, 103.53},
         float[3, 1, 1] deviation = {58.395, 57.12, 57.375}> {
          planes = Transpose <perm = [0, 3, 1, 2]> (frame)
          reals = Cast <to = 1> (planes)
          small = Resize <mode = "linear", antialias = 1, axes = [2, 3]> (reals, , , side)
          centred = Sub(small, mean)
          images = Div(centred, deviation)
        }"""
    path.write_bytes(onnx.parser.parse_model(text).SerializeToString())


def one_op_loop(path: Path) -> None:
    text = """loop (int64 count, float[16] x) => (float[16] y) <bool yes = {1}> {
      y = Loop(count, yes, x) <body = b (int64 i, bool go, float[16] s) => (bool go, float[16] t) {
        t = Add(s, a)
      }>
    }"""
    _save(path, text, a=(16,))


def tanh_loop(path: Path) -> None:
    """It goes on until the squares of its states add up to `limit`."""
    row = f"float[1, {TANH_WIDTH}]"
    text = f"""loop ({row} x, float limit) => ({row} y, float sum)
        <bool yes = {{1}}, float zero = {{0}}> {{
      y, sum = Loop(, yes, x, zero) <body = b (int64 i, bool go, {row} s, float total)
          => (bool again, {row} t, float more) {{
        p = MatMul(s, W)  q = Add(p, B)  t = Tanh(q)
        squares = ReduceSumSquare <keepdims = 0> (t)  more = Add(total, squares)
        again = Less(more, limit)
      }}>
    }}"""
    _save(path, text, W=(TANH_WIDTH, TANH_WIDTH), B=(TANH_WIDTH,))


def nested_loop(path: Path) -> None:
    """Each slice of `x` goes through a loop of its own, of twenty products."""
    step = f"float[64, {NESTED_WIDTH}]"
    whole = f"float[n, 64, {NESTED_WIDTH}]"
    text = f"""nested ({whole} x) => ({whole} y) <bool yes = {{1}}, int64 steps = {{20}}> {{
      y = Scan(x) <num_scan_inputs = 1, body = outer ({step} slice) => ({step} end) {{
        end = Loop(steps, yes, slice) <body = inner (int64 i, bool go, {step} s)
            => (bool go, {step} t) {{
          p = MatMul(s, W)  q = Add(p, slice)  t = Tanh(q)
        }}>
      }}>
    }}"""
    _save(path, text, W=(NESTED_WIDTH, NESTED_WIDTH))


def two_stages(path: Path) -> None:
    """Each stage is a row of operators on tensors too small to be split between threads."""

    def stage(name: str, source: str) -> str:
        row = (f"{name}{at + 1} = Tanh({name}{at})" for at in range(STAGE_LENGTH))
        return f"{name}0 = Add({name}, {source}) {' '.join(row)}"

    state, last = f"float[{STAGE_WIDTH}]", STAGE_LENGTH
    text = f"""stages (int64 count, {state} x) => ({state} y, {state} z) <bool yes = {{1}}> {{
      y, z = Loop(count, yes, x, x) <body = b (int64 i, bool go, {state} p, {state} q)
          => (bool go, {state} p{last}, {state} q{last}) {{
        {stage("p", "x")} {stage("q", f"p{last}")}
      }}>
    }}"""
    _save(path, text)


def _lstm_step(x: str, h: str, c: str, tag: str) -> str:
    """Its results are h<tag> and c<tag>."""
    return f"""xw@ = MatMul({x}, W)  hr@ = MatMul({h}, R)  sum@ = Add(xw@, hr@)
      gates@ = Add(sum@, B)  i@, o@, f@, g@ = Split <axis = 1> (gates@)
      si@ = Sigmoid(i@)  so@ = Sigmoid(o@)  sf@ = Sigmoid(f@)  tg@ = Tanh(g@)
      kept@ = Mul(sf@, {c})  added@ = Mul(si@, tg@)  c@ = Add(kept@, added@)
      tc@ = Tanh(c@)  h@ = Mul(so@, tc@)
    """.replace("@", tag)


_ROW = f"float[1, {LSTM_WIDTH}]"
_ROWS = f"float[{LSTM_STEPS}, 1, {LSTM_WIDTH}]"


def _save_lstm(path: Path, nodes: str) -> None:
    constants = (
        f"bool yes = {{1}}, int64 count = {{{LSTM_STEPS}}}, int64[3] rows = {{-1, 1, {LSTM_WIDTH}}}"
    )
    text = f"lstm ({_ROWS} x, {_ROW} h, {_ROW} c) => ({_ROWS} y) <{constants}> {{ {nodes} }}"
    matrix = (LSTM_WIDTH, 4 * LSTM_WIDTH)
    _save(path, text, W=matrix, R=matrix, B=matrix[1:])


def lstm_loop(path: Path) -> None:
    body = f"""b (int64 t, bool go, {_ROW} h0, {_ROW} c0)
        => (bool go, {_ROW} h1, {_ROW} c1, {_ROW} s) {{
      row = Gather(x, t)  {_lstm_step("row", "h0", "c0", "1")}  s = Identity(h1)
    }}"""
    _save_lstm(path, f"last_h, last_c, y = Loop(count, yes, h, c) <body = {body}>")


def lstm_unrolled(path: Path) -> None:
    nodes, before = "", ""
    for tag in map(str, range(LSTM_STEPS)):
        nodes += f"t{tag} = Constant <value_int = {tag}> ()  row{tag} = Gather(x, t{tag}) "
        nodes += _lstm_step(f"row{tag}", f"h{before}", f"c{before}", tag)
        before = tag
    steps = ", ".join(f"h{step}" for step in range(LSTM_STEPS))
    _save_lstm(path, f"{nodes} all = Concat <axis = 0> ({steps})  y = Reshape(all, rows)")


def recurrent_layers(path: Path) -> None:
    """A bidirectional LSTM, and two kinds of GRU and an RNN beside it."""
    layers = {"LSTM": 4, "GRU": 3, "GRU, linear_before_reset = 1": 3, "RNN": 1}
    nodes = ""
    shapes: dict[str, tuple[int, ...]] = {}
    for at, (layer, gates) in enumerate(layers.items()):
        op, comma, more = layer.partition(",")
        attributes = f'hidden_size = {LSTM_WIDTH}, direction = "bidirectional"{comma}{more}'
        nodes += f"y{at} = {op} <{attributes}> (x, W{at}, R{at}, B{at}) "
        shapes[f"W{at}"] = shapes[f"R{at}"] = (2, gates * LSTM_WIDTH, LSTM_WIDTH)
        shapes[f"B{at}"] = (2, 2 * gates * LSTM_WIDTH)
    outputs = ", ".join(f"float[?, 2, ?, {LSTM_WIDTH}] y{at}" for at in range(len(layers)))
    _save(path, f"layers (float[?, ?, {LSTM_WIDTH}] x) => ({outputs}) {{ {nodes} }}", **shapes)
