"""Each rule against the framework's own op."""

import functools

import pytest
from native_support import FRAMEWORKS, Framework, assert_all_native, compare, programs

import legato

# In these, x and y are floats of the sizes (3, 4, 5), r is (5,), w is (5, 6), i and j are integers and m is a mask.
# An empty name stands for all frameworks.
EXACT = {
    "": """
        x + y | x - r | x * y | x + 2 | 2.5 - x | x * 0.3 | -0.0 * x | x / 0.3 | -x | abs(x) | x < y
        x >= 0.5 | 0 < x | i + j | i * 3 | 7 - i | i // j | i % 3 | i == j | i != 2 | m & (x > y) | ~m | i ^ j
        lib.square(x) | lib.floor(x) | lib.ceil(x) | lib.where(m, x, y) | x.clip(-0.5, 1) | lib.logical_not(m)
        i.sum(axis=1) | m.sum() | m.any(axis=0) | m.all(axis=-1) | i.argmax(axis=1) | x.argmin() | x[1] | x[:, 1:3]
        x[..., ::2] | x[None, :, -1] | x[1, 2, 3] | x[:, None] * y | (x + y)[1:, 2] | x.reshape([12, -1])
        (x * 2).reshape([-1]) | x[:, 1:].reshape([-1]) * 2 | x[:, :1].squeeze(1) | w.T | x.flatten()
        lib.concatenate([x, y], 1) | lib.stack([x, y * 2], 2) | lib.zeros([2, 3]) + 1 | x[1] = y[0]; x
        x[:, 2] = 7.0; x + 1 | z = x * 2; v = z[1]; z[1, 1:] = r; (v, z, v * 2) | x += y; x | x.argmin(axis=0)
        lib.isnan(x) | lib.isinf(x) | lib.isfinite(x) | lib.roll(x, 2, 1) | lib.roll(x, (1, -7), (0, 2))
        lib.roll(x, 3) | lib.tile(x, (2, 1, 3)) | lib.tile(r, (2, 2)) | lib.flip(x, (0, 2)) | i.cumsum(1) | w[j[0] % 5]
        0 + x
    """,
    "numpy": """
        x / y | 3 / x
        x ** 2 | abs(x) ** 0.5 | i / j | i * 0.5 | x * i | x + lib.float64(2) | x[0, 0, 0] * y[1, 1, 1] | lib.rint(x)
        lib.add(x, y, out=x) | lib.multiply(x, 2, y) | x[1:] += x[:-1]; x | x[::-1] = x; x | x[..., ::-1] + y | x.copy()
        x.astype("float64") | (x * 9).astype(lib.int32) | lib.copy(x) | lib.where(m, 1, 0.5) | lib.asarray(x)
        x.ravel() | x.transpose(2, 0, 1) | x.swapaxes(0, 1) + 1 | lib.zeros_like(w) | x[abs(j[0, 0]) % 3]
        lib.add.reduce(i, 1) | lib.logical_or(m, x > 0) | x.argmax(axis=1, keepdims=True) | i.max(axis=(0, 2))
        lib.min(i) | x[0, 0, 0, ...] | x.cumsum(2) | x.cumprod(0) | m.cumsum() | lib.diff(x, axis=1) | lib.sign(x)
        x[:, j[0] % 4] | x[i[0] % 3, :, j[0, 0] % 5] | x[..., j[0] % 3 - 3, i[0] % 5] | x.take(j % 4, 1) | i << 2
        i >> j % 8 | lib.outer(r, w) | lib.subtract.outer(r, w[0]) | x[m] = 2; x | lib.pad(x, 1)
        lib.pad(w, (2, 1), "reflect") | lib.pad(w, ((0, 1), (3, 2)), "wrap") | lib.pad(r, 7, "edge") | lib.arange(5) * r
        x.repeat(2, 1) | i.clip(-1, 2) | lib.moveaxis(x, 0, -1) | x.astype("float32").astype("float16") * 0.3
        (i.astype("uint8") * 77).sum(0) | i.astype("int16").max(1) | i.astype("uint32") * 4000000000 >> 7
        (i * 2**20 * 2**10) // j | lib.ones((4, 5)) * x | lib.full(5, 2.5) * r | lib.ones(3, int) | lib.array(x)
        lib.array([x[0], y[1]]) | lib.array((r[0] * r[1], r[2])) | lib.ascontiguousarray(x.T) | lib.hstack([r, w[0]])
        lib.hstack((x, y)) | lib.vstack([r, w.T[0] * 2, x[0]]) | lib.column_stack([r, w]) | lib.copyto(x, r); x
        x.fill(2); x | lib.fabs(x) | lib.reciprocal(x)
    """,
    "torch": """
        x / y | 3 / x
        x ** 2 | x.pow(3) | i / j | i * 0.5 | x * i | x + y[0, 0, 0].double() | x.round() | x.reciprocal() | x == y
        x.add_(y) | x.mul_(2).clamp_(min=0) | F.relu(x) | F.relu(x * 2, inplace=True) | F.hardtanh(x, 0.0, 6.0)
        F.relu6(x) | F.leaky_relu(x, 0.2) | x.masked_fill(m, -1e9) | lib.where(m, x, 0) | x.double() | x.to(lib.float64)
        i.float() | x.to("cpu") | x.type_as(i) | x.clone() | x.detach() | x.permute(2, 0, 1) + 1
        x[:, -1].to(copy=True, dtype=x.dtype, device="cpu") | x.mT.to(copy=True) | x.to(lib.float64, copy=True)
        x.mT.clone(memory_format=lib.contiguous_format) | x[:1, -1:].clone(memory_format=lib.contiguous_format)
        x.transpose(0, 2).contiguous() | (x * 2).contiguous().view(-1, 5) | r.expand(2, -1) | r.expand_as(x) * y
        x.unsqueeze(-1) | x.narrow(1, 1, 2) | x.split(3, dim=2) | (x + 1).chunk(2, 1) | x.unbind(1)
        lib.arange(2, 12, 2) * r | lib.full((2,), 3) | lib.ones_like(w) | F.pad(x, (1, 2, 0, 1), value=3.0)
        lib.arange(start=0, end=5) * r | lib.arange(2, end=12, step=2) * r
        F.embedding(j.abs() % 5, w) | w[j[0, 0] % 5] | F.dropout(x, training=False) | y.copy_(r)
        a, b = i.max(1); (a, b) | i.amin(dim=(0, 1), keepdim=True) | F.hardswish(x) | F.hardsigmoid(x)
        x[:, j[0] % 4] | x[i[0] % 3, :, j[0, 0] % 5] | x[..., j[0] % 3 - 3, i[0] % 5] | x.index_select(2, j[0, 0] % 5)
        x.gather(1, j[:2] % 4) | x.gather(-1, j % 5) | x[m] = 2; x | x.tril() | x.triu(1) | m.tril(-1) | x.sign()
        x.repeat(2, 1, 1, 2) | x.repeat_interleave(2, dim=1) | x.unflatten(1, (2, -1)) | x.movedim(0, -1) | i << 2
        x.new_zeros(2, 3) | i.new_ones(()) | x.new_full((2,), 1.5) | lib.tensor(2.5) * x
        lib.cat([lib.tensor([], dtype=x.dtype), x], -2) | x.type(lib.float64) | x.view_as(y) | i.clamp(max=2)
        m.where(x > 0, y > 0) | lib.logical_and(m, x) | x.diff(dim=1, prepend=y[:, :1]) | lib.outer(r, w[0]) | x.zero_()
        F.prelu(x, r[:4]) | F.pad(x, (2, 1), "reflect") | F.pad(x[None], (1, 0, 2, 3), "replicate")
        F.pad(x[None], (1, 2, 1, 0), "circular") | F.interpolate(x[None], scale_factor=2)
        F.interpolate(x[None], (7, 3)) | F.interpolate(x, scale_factor=1.7) | F.pixel_shuffle(x[..., None], 2)
        x[None].contiguous(memory_format=lib.channels_last) | s = 0; s += x; s | x.bfloat16() * 0.3
        x.half() + y.half() | (x.half() * 3e4).float() | x.bfloat16() > 0.3 | i.to(lib.uint8) * 77
        F.max_pool2d(x[None], 2, ceil_mode=True) | F.max_pool1d(x, 2, 1, 1, 2) | (x * 2) is x
        lib.stack([x[None, ..., :4:2], x[None, ..., 1::2]], -1) | F.alpha_dropout(x) | F.feature_alpha_dropout(x)
        a, b = x.sort(); (a, b) | a, b = lib.sort(i, 1, True); (a, b) | x.argsort(dim=0, stable=True)
        a, b = x.topk(2); (a, b) | a, b = i.topk(3, 1, largest=False); (a, b) | a, b = i.topk(3, sorted=False); (a, b)
        x.scatter(1, j % 4, y) | x.scatter(-1, j[..., :2] % 5, 2.5) | (x * 2).scatter_(0, j % 3, y)
        m.scatter(2, j % 5, ~m) | x.index_copy(1, j[0, 0, :2] % 4, y[:, :2])
        z = x * 2; z[j[0, 0, :2] % 3 - 3] = y[0]; z | z = i + 1; z[j[0] % 3] = 7; z
        x.masked_scatter(m, y) | lib.isin(i, j[0, 0]) | lib.histc(i.float(), 7, -3, 3) | lib.histc(x, 5, -1, 2)
        i.cumsum(1, dtype=lib.int32) | x.tensor_split(2, 2) | x.tensor_split([1, 3], 1) | lib.multiply(x, y)
        lib.zeros(3, dtype=int) | lib.empty_like(x).copy_(y) | F.unfold(x[None], 2, 1, 1, 2) | x.bfloat16() ** 3
        lib.cat([x, y.bfloat16()]) | a, b = x.half().max(1); (a, b)
        lib.view_as_real(lib.view_as_complex(x[..., 1:].float().contiguous().view(3, 4, 2, 2))[:, None].transpose(0, 2))
    """,
    "paddle": """
        lib.gather(x, j[0, 0] % 4, 1) | lib.take_along_axis(x, j % 4, 1, False) | lib.tril(x) | lib.triu(x, 1)
        x.repeat_interleave(2, 1) | lib.unstack(x, 1)[2] | x.unbind(0)[1] | r.expand_as(x) | lib.zeros_like(x)
        x.masked_fill(m, 2.0) | lib.slice(x, [0, 2], [1, -3], [9, 4]) | x.unsqueeze([0, 2])
        F.pad(x[None], [1, 2, 0, 1]) | F.pad(x, [0, 1, 1, 0, 2, 2], value=2.0) | F.pad(x[None], [2, 1, 1, 1], "reflect")
        F.pad(x[None], [2, 1, 0, 1], "replicate") | F.pixel_shuffle(x[..., None], 2) | F.prelu(x, r[:4])
        x.astype("bfloat16").astype("float32") | F.max_pool2d(x[None], 2, ceil_mode=True)
        F.dropout(x, 0.3, training=False, mode="downscale_in_infer") | F.interpolate(x[None], [7, 3]) | lib.add(x, y)
        lib.subtract(x, r) | lib.multiply(x, y) | x / r | lib.scale(x, 0.3, 0.7) | x.add_(y) | F.relu(x)
        F.relu6(x) | F.leaky_relu(x, 0.2) | F.hardtanh(x) | x.astype("float64") | i.astype("float32") | x.clone()
        x.transpose([2, 0, 1]) + 1 | x.reshape([0, 2, -1]) | x.unsqueeze(1) | r.expand([2, 5])
        lib.full([2], 3, "int64") | a, b = lib.split(x, 2, 1); a * b | a, b = lib.split(x, [1, 4], 2); (a, b)
        F.dropout(x, training=False) | F.embedding(j.abs() % 5, w) | F.embedding(j.abs() % 5, w, padding_idx=2)
        i.max(axis=1) | lib.maximum(x, y) | (x * 2).view([-1, 5]) | x.detach() | (x * 2).detach() + 1
        F.channel_shuffle(x[..., None], 2) | F.pixel_unshuffle(x[None, ..., 1:], 2) | lib._legacy_C_ops.relu(x)
        lib._legacy_C_ops.relu6(x) | x == y | x.floor() != 0 | lib.equal(x.floor(), r.floor())
        a, b = lib.topk(x, 2); (a, b) | a, b = lib.topk(i, 3, 1, False); (a, b) | lib.argsort(x) | lib.sort(x, 1, True)
        lib.argsort(i, 0, stable=True) | lib.argsort(i, descending=True, stable=True)
        lib.add_n([x, x]) | lib.add_n([x, y, x * 3])
    """,
}
ROUNDED = {
    "": """
        lib.sqrt(abs(x)) | lib.exp(x) | lib.tanh(x) | lib.sin(x) | lib.cos(x) | lib.log(abs(x)) | lib.log1p(abs(x))
        lib.expm1(x) | abs(x) ** 1.7 | abs(x) ** y | lib.maximum(x, y) | lib.minimum(x, r) | x.sum() | x.sum(axis=1)
        x.mean(axis=(0, 2)) | x.mean(-1) | x.max() | lib.amin(x, 1) | x @ w | r @ w | x @ r | r @ r | x @ y.mT
        lib.matmul(x[0], w) | lib.tan(x) | lib.tanh(x @ w + w[0]) | x @ y.mT + x[..., :4] * 2 | x.cumsum(1) | x ** 5
    """,
    "numpy": """
        lib.sum(x, axis=0, keepdims=True) | i.mean() | lib.sqrt(abs(i)) | x.var(axis=1) | lib.std(x, ddof=1)
        lib.dot(x[0], w) | lib.arctan(x) | 2 ** x | lib.arcsin(x / 9) | lib.arccos(x / 9) | lib.linalg.norm(x)
        lib.linalg.norm(x, 1, axis=1, keepdims=True) | lib.einsum("ij,ij->i", x[0], y[1]) | lib.einsum("i,i->", r, r)
    """,
    "torch": """
        x.sigmoid() | x.erf() | x.abs().rsqrt() | F.silu(x) | F.gelu(x) | F.gelu(x, approximate="tanh") | x.softmax(-1)
        F.softmax(x, 1) | F.log_softmax(x, -1) | F.layer_norm(x, (5,), r, r) | F.layer_norm(x, (4, 5)) | x.var(-1)
        x.std() | x.var(1, unbiased=False, keepdim=True) | F.linear(x, w.t(), w[0]) | lib.addmm(w[0], x[0], w)
        lib.bmm(x, y.mT) | F.scaled_dot_product_attention(x[None], y[None], x[None]) | F.adaptive_avg_pool2d(x[None], 1)
        F.scaled_dot_product_attention(x[None], y[None, :, 1:], x[None, :, 1:], is_causal=True, scale=0.3)
        F.scaled_dot_product_attention(x[None], y[None, :1], x[None, :1], m[0, :, :4] & m[1, :, :1], enable_gqa=True)
        F.conv2d(x[None], y.view(5, 3, 2, 2), r, 2, 1) | F.conv2d(F.pad(x[None], (0, 1, 2, 0)), y[:, None], groups=3)
        F.batch_norm(x.view(4, 5, 3), r, r * r + 1, r, None) | F.max_pool2d(x[None], 3, 2, 1) | F.avg_pool2d(x[None], 2)
        F.elu(x) | F.softplus(x * 9) | F.mish(x) | F.glu(x, 1) | F.normalize(x) | x.cumprod(0)
        x.sum(1, dtype=lib.float64) | F.group_norm(x, 2, r[:4], r[1:]) | F.instance_norm(x[None])
        F.rms_norm(x, (5,), r) | lib.asin(x / 9) | x.add(y, alpha=0.3) | x.lerp_(y, 0.1) | x.lerp(y, 0.8)
        x.addcmul_(y, y, value=0.1) | x.addcdiv(r, y, value=-2) | lib.einsum("abc,adc->dab", x, y)
        lib.einsum("abc,cd->abd", x[:1], w)
        lib.einsum("abc,cd->dba", x, w)
        lib.baddbmm(r[:4], x, y.mT, beta=0.5, alpha=2) | lib._weight_norm(x, y[:, :1, :1], 0)
        F.conv1d(x, y[..., :3].contiguous(), r[:3], padding="same") | F.conv1d(x, y[..., :2].contiguous(), stride=2)
        F.conv2d(x[None], y[:, :3, :3, None], padding="same") | F.silu(F.conv2d(x[None], y.view(5, 3, 2, 2)))
        F.conv_transpose2d(x[None], y.view(3, 5, 2, 2), r, 2)
        F.conv_transpose2d(x[None], y[:, None], None, (2, 3), 1, (1, 0))
        z = F.conv2d(x.permute(2, 0, 1)[None], y.view(5, 2, 2, 3).movedim(3, 0)); F.batch_norm(z, r[:3], r[:3] ** 2)
        F.avg_pool2d(x[None], 3, 2, 1, True, False) | F.avg_pool2d(x[None], 2, ceil_mode=True)
        F.avg_pool1d(x, 3, 1, 1) | F.adaptive_avg_pool2d(x[None], 3) | F.adaptive_avg_pool1d(x, 1)
        F.interpolate(x[None], (7, 3), mode="bilinear")
        F.interpolate(x[None], scale_factor=2.5, mode="bilinear", align_corners=True)
        F.interpolate(x, 9, mode="linear") | F.conv_transpose1d(x, y.view(4, 5, 3), r, 2, 1)
        F.conv3d(x[None, None], y.view(5, 1, 2, 2, 3), r, (1, 2, 1), 1) | F.conv2d(x[:, None], y[:, None], r[:3])
        F.grid_sample(x[None], y.view(1, 5, 6, 2), align_corners=False)
        F.grid_sample(x[None], y.view(1, 5, 6, 2), "nearest", "border", True)
        lib.view_as_complex(x[..., 1:3].float().contiguous()) * lib.polar(r[:4].float(), w[0, :4].float())
        lib.polar(x.float(), y.float()) * 0.5
        lib.polar(w.float(), w.float() * 2)[j[0] % 5]
        F.scaled_dot_product_attention(x[None], y[None], x[None, ..., :3])
        lib.lstm_cell(w.T, (w.T[:, :3], w.T[:, 2:]), x.view(12, 5), y.view(12, 5)[:, :3])[1]
        lib.gru_cell(w.T, w.T[:, :4], x.view(12, 5), y.view(12, 5)[:, :4], x.view(-1)[:12], y.view(-1)[:12])
    """,
    "paddle": """
        x / y | 3 / x | lib.divide(x, y)
        F.sigmoid(x) | x.erf() | x.abs().rsqrt() | F.silu(x) | F.gelu(x) | F.gelu(x, True) | F.softmax(x) | x ** 2
        F.softmax(x * 100, 1) | F.log_softmax(x * 100) | F.layer_norm(x, [5], r, r) | F.layer_norm(x, [4, 5])
        F.hardswish(x) | F.hardsigmoid(x) | F.linear(x, w, w[0]) | lib.matmul(x, y, transpose_y=True) | lib.bmm(x, y.mT)
        F.conv2d(x[None], y.reshape([5, 3, 2, 2]), r, 2, 1)
        F.conv2d(x[None], y[:, None], padding=[0, 1, 2, 0], groups=3)
        F.batch_norm(x.reshape([4, 5, 3]), r, r * r + 1, r, r) | F.max_pool2d(x[None], 3, 2, 1)
        F.avg_pool2d(x[None], 2) | F.adaptive_avg_pool2d(x[None], 1) | F.adaptive_avg_pool2d(x[None], [2, 1])
        F.elu(x) | F.softplus(x * 9) | F.mish(x) | F.normalize(x) | F.gelu(x, True, None) | F.selu(x) | F.swiglu(x, y)
        F.batch_norm(x.reshape([2, 5, 2, 3])[..., 1:, 1:], r, r * r + 1, r, r)
        F.swiglu(x[..., 1:]) | lib._legacy_C_ops.swish(x) | lib._legacy_C_ops.silu(x) | lib._legacy_C_ops.hard_swish(x)
        lib._legacy_C_ops.sigmoid(x) | lib._legacy_C_ops.tanh(x) | lib._legacy_C_ops.gelu(x)
        F.group_norm(x[..., None], 2, weight=r[:4], bias=r[1:]) | F.instance_norm(x[None])
        F.conv2d(x[None], y.reshape([5, 3, 2, 2]), stride=2, padding="SAME")
        F.conv2d(x[None], y.reshape([3, 5, 2, 2]), data_format="NHWC")
        F.conv2d_transpose(x[None], y.reshape([3, 5, 2, 2]), r, 2)
        F.conv2d_transpose(x[None], y[:, None], None, [2, 3], 1, [1, 0]) | F.avg_pool2d(x[None], 3, 2, 1, True)
        F.avg_pool2d(x[None], 2, ceil_mode=True, exclusive=False) | F.adaptive_avg_pool2d(x[None], 3)
        F.interpolate(x[None], [7, 3], mode="bilinear")
        F.interpolate(x[None], [9, 8], mode="bilinear", align_corners=True)
        F.interpolate(x[None], [9, 8], mode="bilinear", align_mode=1) | F.max_pool2d(x[None], 2, data_format="NHWC")
    """,
}


def sources(table, name):
    lines = f"{table['']}\n{table[name]}".replace(" | ", "\n").splitlines()
    return [line.strip() for line in lines if line.strip()]


CASES = [
    (name, source, table is EXACT)
    for table in (EXACT, ROUNDED)
    for name in FRAMEWORKS
    for source in sources(table, name)
]


def arguments(fw, seed, dtype="float32", integers="int64", special=False, orders=((0, 1, 2), (0, 1, 2))):
    def block(number, dtype):
        order = orders[number % 2]
        stored = fw.random(seed * 8 + number, *[(3, 4, 5)[axis] for axis in order], dtype=dtype, special=special)
        return fw.permuted(stored, [order.index(axis) for axis in range(3)])

    r, w = (fw.random(seed, *shape, dtype=dtype, special=special) for shape in ((5,), (5, 6)))
    return block(0, dtype), block(1, dtype), r, w, block(2, integers), block(3, integers), block(4, "bool")


def function_of(fw, source):
    """It starts with enough ops for a region, so that a refusal of the one under test shows as that region's end."""
    *statements, result = source.split("; ")
    return fw.function(
        "; ".join(["first = r + r + r + r + r + r + r", *statements, f"first, ({result})"]), "x, y, r, w, i, j, m"
    )


@pytest.mark.parametrize(("name", "source", "exact"), CASES)
def test_op_runs_natively_and_equals_eager(name, source, exact):
    fw = Framework(name)
    makers = [functools.partial(arguments, fw, seed) for seed in range(3)]
    assert_all_native(compare(fw, function_of(fw, source), makers, exact=exact))


@pytest.mark.parametrize(("name", "source", "exact"), CASES)
def test_op_equals_eager_on_other_types_strides_and_special_values(name, source, exact):
    fw = Framework(name)
    variations = [
        {},
        {"special": True},
        {"dtype": "float64", "integers": "int32"},
        {"dtype": "float64", "special": True},
        {"orders": ((2, 1, 0), (2, 1, 0))},
        {"orders": ((1, 2, 0), (0, 1, 2))},
        {"orders": ((0, 2, 1), (2, 0, 1))},
        {"dtype": "float16", "integers": "uint8"},
        {"dtype": "float16" if name == "numpy" else "bfloat16", "integers": "int8", "special": True},
    ]
    makers = [functools.partial(arguments, fw, seed, **options) for options in variations for seed in range(2)]
    assert legato.stats(compare(fw, function_of(fw, source), makers, exact=exact)).native_statements > 0


# These are errors, or corners that a rule could get wrong. Each raises, or runs natively, or says why not.
CORNERS = {
    "": """
        x + w | x[3] | x[0, 0, 0, 0] | x[..., ...] | x[::0] | x[True] | x[1.0] | x[2:1] + 1 | x[[0, 1]] | x[m]
        x[..., None, 1] | x.reshape([7, -1]) | x.reshape([-1, -1]) | x.reshape([-2, 30]) | x.sum(axis=3)
        x.sum(axis=(1, 1)) | x.sum(axis=()) | x[0, 0, 0].sum(axis=0) | m + m | m - m | m * 2 | m * x | -m | abs(m)
        i // 0 | i % (j * 0) | i // -1 | x // 2 | x % 2 | i + 2**40 | i * 2**70 | x * 1e300 | x + True | i ** 2
        i + 0.5 | i < 0.5 | i / 2 | x ** 0 | x ** -1 | 0 ** x | m ** 2 | lib.sqrt(i) | lib.floor(i)
        lib.exp(m) | i.mean() | m.max() | m.argmax() | x.any() | x == x | x != 0.5 | x @ x | i @ i.mT | w @ r
        x.clip(1, -1) | i.clip(-1, 2) | x.clip(None, 0.5) | x.clip(float("nan"), 1) | x & y | i += 0.5; i | i += x; i
        r += x; r | x[0] = y; x | i[0] = 2.7; i | i[0] = x[0]; i | m[0] = 3; m | x[0] = y[:1]; x | x[1:] = x[:-1]; x
        x[:, 0] = x[:, 1]; x | i[0] = 2**31; i | x[0] = i[0]; x | x *= x; x | x[0] += 1; x | lib.concatenate([x, i])
        lib.concatenate([x, r]) | lib.concatenate([x]) | lib.stack([x, x[1:]]) | lib.zeros([0, 2]) | lib.where(x, x, y)
        lib.where(m, x, i) | lib.maximum(x, 0) | x[:1].squeeze(1) | x.squeeze() | r.flatten()
        x.argmax(axis=0) | (x * 2)[::-1] | x[0, 0, 0][None] | x[0, 0, 0].reshape([1])
        x[:, :1].sum(axis=1) | x[:1] * r | (r[:, None] * r).T + w[:, 1:] | x[:, None] @ w | x.max(axis=1, keepdims=True)
    """,
    "numpy": """
        x.astype("uint8") | x.astype("float16")
        i[0, 0, 0] * 2**62 | -i[0, 0, 0] | x[0, 0, 0] ** 0.5 | s = x.sum(); s += 1; s | x.max().astype("float64")
        x.sum().copy() | lib.add(x, y, out=i) | lib.add(x, y, dtype="float64") | lib.add(r, r, out=x)
        lib.add(x, 1, where=m, out=y) | x.sum(dtype="float64") | x.astype("float32", copy=False) | x.astype(">f4")
        x.reshape(3, 4, 5) | x.reshape(60, order="F") | lib.float32(x) | lib.float64(x.max()) | lib.dot(x, w)
        lib.dot(r, 2) | x[0, 0, 0, ...] + 1 | lib.copy(x.sum()) | lib.add(1, 2) | lib.sqrt(2.0) | lib.where(True, x, y)
        lib.where(m[0, 0, 0], 1.0, x[0, 0, 0]) | lib.zeros_like(x.T) | lib.zeros(3, int) | lib.zeros(())
        x.astype("int8") + x.astype("int8") | i.astype("uint8") / 255 | x[i[0, 0, 0] % 3] | lib.expand_dims(x, (0, 1))
        lib.transpose(x.sum()) | x.sum().T | x.sum(axis=0).sum(axis=0).sum(axis=0).sum(axis=0) | x.T.ravel()
        x.T.copy() | x.T.astype("float64") | x[:, ::2].reshape(-1) | lib.concatenate(x) | x.T @ x[:, 0]
        lib.maximum.reduce(x) | lib.multiply.reduce(x) | lib.logical_and.reduce(x) | lib.add.reduce(m, None)
        x.T.argmax(1) | lib.array([]) | lib.array([r, w[0]]) | lib.array([r[0], 1.0]) | lib.array([r[0], i[0, 0, 0]])
        lib.array(r[0]) | lib.array([x.T, y.T]) | lib.ascontiguousarray(x) | lib.copyto(i, 0.5); i | lib.copyto(r, x); r
        lib.copyto(i, 300); i | lib.copyto(m, 1); m | lib.copyto(x, 1e300); x | lib.copyto(x[1:], x[:-1]); x
        i.fill(2.5); i | i.fill(-300); i | lib.vstack([r, w]) | lib.hstack([r[0], r]) | lib.vstack([x.T, y.T])
        lib.column_stack([x, y]) | lib.reciprocal(i) | lib.fabs(i) | lib.zeros((2, 3), float, "F") | lib.ones(2, bool)
        lib.einsum("i,i->", i[0, 0], j[0, 0]) | lib.einsum("ij,j->i", x[0, :, :1], r) | lib.einsum("i,i", r, r)
    """,
    "torch": """
        x.add(y, alpha=2) | lib.add(x, y, out=y) | x.div(y, rounding_mode="floor") | r.expand(2, 5).add_(1)
        lib.add(2, x) | x[1:].add_(x[:-1]) | x.mT.view(-1) | x.view(lib.int32) | x.to(lib.float16) | x.to(i)
        x.to(x, copy=True) | x.sum(dtype=lib.float64) | x.max(1) | x.max(1).values * 2 | x.max(y)
        x.softmax(0, lib.float64) | i.softmax(0) | x.fill_(y) | x.fill_(r[0]) | x.copy_(2.0) | i.copy_(x)
        x.masked_fill(m[None, None], 0) | i.masked_fill(m, 0.5) | x.masked_fill(m.mT.contiguous().mT, 2) | F.relu(i)
        F.gelu(i) | F.hardtanh(x, 1.0, -1.0) | x.clamp(r, r + 1) | F.embedding(j, w) | F.embedding(x, w)
        F.layer_norm(x, (4,)) | F.linear(x, w) | F.linear(r, w.T, r[:1]) | x.split(0) | F.pad(x, (-1, 1))
        F.pad(x, (0, 0)) | F.pad(i, (1, 1)) | F.pad(x, (1, 1), "reflect") | F.dropout(x, 0.0) | x.chunk(7)
        F.conv2d(x, y.view(5, 3, 2, 2)) | F.conv2d(x.permute(2, 0, 1)[None], y.reshape(3, 5, 2, 2)) | F.max_pool2d(x, 2)
        F.max_pool2d(x[None], 2, ceil_mode=True)
        x.sum().flatten() | F.avg_pool2d(x[None], 3, 1, 1) | F.avg_pool2d(x[None], 3, 1, 1, count_include_pad=False)
        F.adaptive_avg_pool2d(x[None], 3) | lib.cat([x.permute(2, 0, 1)[None]] * 2)
        lib.stack([x.permute(2, 0, 1)] * 2) | lib.cat([x, lib.zeros(0)]) | lib.arange(0, 1, 0.1)
        lib.arange(5, dtype=lib.float32) | lib.arange(3, 0) | lib.zeros(2, requires_grad=True)
        lib.ones(2, dtype=lib.int32) | lib.zeros_like(x.mT) | x.var(0, correction=3) | r.expand(3, 5).clone()
        x.narrow(1, -2, 2) | r.expand(3, 5) + 1 | x[:, ::2].clone() | x.mT.double() | x.mT.exp() | w.T.softmax(0)
        w.T.sum(0, keepdim=True) | w.T @ w | i.int() + i[0, 0, 0] | i + x[0, 0, 0].double() | m + 1.5 | x.mT.pow(2)
        2 ** x.mT | x.mT.argmax(0) | x.sum().squeeze(0) | (x * 1e30).std(0) | (x * 1e-30).std(0) * 1e30
        lib.stack([w.T[None] + 1] * 2, -2) | lib.stack([x.permute(2, 0, 1)[None]] * 2, 1)
        F.conv2d(x[None, :1], y.reshape(-1)[:12].as_strided((2, 1, 1, 1), (6, 1, 6, 6)), dilation=(1, 2))
        x > y.mT.contiguous().mT | x.mT.contiguous().mT >= y
        lib.einsum("abc,adc->bda", lib.einsum("abc,adc->bda", x[:1, :1], y[:1, :2]), y[:1, :2, :1])
        w.gather(0, lib.arange(3, dtype=lib.int32)[:, None].expand(3, w.shape[1]))
    """,
    "paddle": """
        x * 1e-15 == y * 1e-15 | x * 1e-15 != 0 | x == i | i == 0.0 | lib.add_n([x, r]) | lib.add_n([x])
        x.view([7, -1]) | x.view([0, -1]) | x.mT.view([-1]) | F.swiglu(x) | F.swiglu(x, r) | x.mT.detach()
        F.channel_shuffle(x[None], 2) | F.pixel_unshuffle(x[None], 2) | lib._legacy_C_ops.gelu(x, "approximate", True)
        x + y.astype("float64") | lib.add(x, y, alpha=2) | lib.add(x, y, out=y) | x.sum(dtype="float64")
        x.sum(1, keepdim=True) | x.mT.add_(y.mT) | x.scale_(2.0, 1.0) | x[0].add_(y[0]) | x.scale(2.0, 1.0, False)
        i.scale(2.0) | lib.pow(i, 2) | x.mT.reshape([-1]) | x.mT.reshape([3, 5, 2, 2]) | x.mT.unsqueeze(0)
        x[:, :1].mT.squeeze() | x.mT.flatten(0, 1) | x.reshape([0, 0, 0, 0]) | x.unsqueeze([0, 2])
        x.transpose([0, 0, 1]) | x.expand([2, -1, 4, 5]) | x.mT.clone() | lib.split(x, 3, 1) | lib.split(x, [1, -1], 1)
        F.embedding(j, w) | F.softmax(x.sum()) | F.linear(r, w, w[0]) | lib.full([2], 0.1, "float64")
        lib.full([2], 2.5, "int32") | lib.full([], True, "bool") | F.gelu(x.mT) | x.mT.cast("float32")
        F.avg_pool2d(x[None], 3, 1, 1) | F.avg_pool2d(x[None], 3, 1, 1, exclusive=False)
        F.max_pool2d(x[None], 2, ceil_mode=True) | F.conv2d(x[None], y.reshape([5, 3, 2, 2]), padding="SAME")
        F.dropout(x, 0.5, training=False, mode="downscale_in_infer") | (i * 100003 * 100003 * 100003) + 1
        (i * 100003 * 100003 * 100003) * 3 | i.clip(-1, 2) | x.clip(0.1, 0.7) | x[0] = 0.1; x
        lib.rsqrt(abs(x) * -1e-40) | x.astype("uint8") | x.astype("float16")
    """,
}


@pytest.mark.parametrize(
    ("name", "source"), [(name, source) for name in FRAMEWORKS for source in sources(CORNERS, name)]
)
def test_corner_equals_eager(name, source):
    fw = Framework(name)
    variations = [{}, {}, {"dtype": "float64", "integers": "int32"}, {"dtype": "float64", "integers": "int32"}]
    function = function_of(fw, source)
    compiled = compare(fw, function, [functools.partial(arguments, fw, 1, **options) for options in variations])
    result, _ = fw.attempt(function, arguments(fw, 1))
    error = result[0] if isinstance(result[0], type) else None
    assert error not in (AttributeError, NameError), "the case is misspelt for this framework"
    assert error or legato.stats(compiled).native_statements > 0 or "left to replay" in "".join(programs(compiled))
