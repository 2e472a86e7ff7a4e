"""The statements that random regions are made of. Each is an f-string over the fields of `regions_cases.Draw`."""

import functools

# A key names the frameworks that its steps are for. These give eager's very bits.
EXACT = {
    "numpy torch paddle": """
        {a} + {b} | {a} - {b} | {a} * {b} | {a} + {n} | {n} - {a} | {a} * {n} | {n} * {a} | {a} / {n} | -{a}
        {a} + {b} | {a} - {b} | {a} * {b} | {a} * {b} + {c} | {a} + {like(a)} | {like(a)} * {a} | abs({a})
        {a} < {b} | {a} >= {n} | {a} != {b} | lib.where({a} < {b}, {a}, {c}) | {i} & {j} | {i} ^ {j} | ~{i} | {i} // {k}
        {i} % {k} | {a}[{key}] | {a}[{key}] | {a}[{key}] = {b}[{key}] | {a}[{key}] = {n} | {a}[{key}] = {a}[{key}] * 2
        {a} += {b} | {a}[{key}] += {b}[{key}] | {a} *= {n} | {a}[...] = {b} | {a}[1:] = {a}[:-1] + 1 | {m}.mT
        {a}[..., :-1] = {a}[..., 1:] * {b}[..., :-1] | {a}.reshape([-1]) | {a}.reshape([{k}, -1]) | {a}[..., None]
        lib.concatenate([{a}, {b}, {a}], {axis}) | lib.stack([{a}, {b}], {axis}) | ({a} > {n}).sum({axes}) | {i}.sum()
        {a}.argmax({axis}) | {a}.argmin({axis}) | {a}.argmax() | ({a} < {b}).any({axis}) | ({a} > -2).all({axis})
        lib.roll({a}, {k}, {axis}) | lib.roll({a}, -{k}) | lib.flip({a}, ({axis},)) | lib.tile({a}, ({k}, 1))
        {a}.clip(-1, {k}) | lib.isnan({a}) | lib.isinf({f}) | lib.isfinite({f}) | {i}.cumsum({axis}) | lib.square({a})
        lib.floor({f}) | lib.ceil({f}) | lib.logical_or({a} > 0, {b} < 1) | lib.amax(abs({a}), {axes})
        lib.amin({a} * {a}, {axis}) | lib.maximum(abs({a}), abs({b})) | lib.minimum({a} * {a}, abs({b}))
        {a}[{indices(a.shape[0], few)}] | lib.zeros_like({a}) | {a}.reshape({list(a.shape[::-1])})
        {a}[{a} > {n}] | {a}[{new(a.shape[0])} > 0]
    """,
    "numpy torch": """
        {a} == {b} | {a}[{a} > {n}] = {k} | {i} << {k} | {i} >> {j} | {i} // {j} | {i} % {j} | {a} ** 2 | {a} -= {b}
        {a}[..., {indices(a.shape[-1], few, 2, negative=True)}] | lib.sign({a}) | lib.trunc({f}) | {a}[{key}] *= {n}
        {m}[{indices(m.shape[0], few)}, {indices(m.shape[1], few, negative=True)}] | lib.where({a} > 0, {n}, {b})
        lib.moveaxis({a}, {axis}, 0) | lib.arange({a.shape[-1]}) * {a} | {f} /= {b} | {a}.swapaxes(0, {axis})
        {a} / {b} | {n} / {a} | {a}[..., {new(a.shape[-1])} > 0] | {a}[..., {new(a.shape[-1])} < 0] = {n}
        {a}[..., {indices(a.shape[-1], few, negative=True)}] += {n} | {m}[0, {indices(m.shape[1], few)}] *= 2
        {m}[{indices(m.shape[0], few)}, {indices(m.shape[1], few)}] = {k} | {m}[:, {indices(m.shape[1], few, 2)}] *= 3
        {a}[{like(a)} > 0] *= 2 | {a}[{indices(a.shape[0], few)}] = {n}
    """,
    "numpy": """
        {a}.astype(lib.{dtype}) | {a}.astype(lib.{dtype}) | {a}.copy() | lib.add({a}, {b}, out={c}) | {a}[::-1] | {a}.T
        {a}[..., ::-2] | {a}[::-1] = {a} | {a}[1:] += {a}[:-1] | lib.pad({a}, {k}) | lib.diff({a}, axis={axis})
        lib.pad({m}, ({k}, 1), {one("reflect", "wrap", "edge")!r}) | {a}.repeat({k}, {axis}) | lib.rint({f})
        lib.broadcast_to({a}, (2, *{a}.shape)) | {a}.take({indices(a.shape[axis], few, negative=True)}, {axis})
        lib.sqrt({a}) | {a}.ravel() | {a}.flatten() | lib.copy({a}) | {a} * lib.float32({n}) | {a}.cumsum()
        lib.multiply({a}, {n}, out={b}) | {f}.cumprod({axis}) | lib.outer({new(few)}, {new(width)})
        lib.array({a}) | lib.array([{a}, {b}]) | lib.ascontiguousarray({a}) | lib.hstack([{a}, {b}]) | lib.fabs({a})
        lib.vstack([{a}, {b}]) | lib.column_stack([{a}, {b}]) | (lib.copyto({a}, {b}), {a})[1] | lib.reciprocal({a})
        (lib.copyto({a}, {n}), {a})[1] | ({a}.fill({n}), {a})[1] | lib.ones({a}.shape, lib.{dtype}) | lib.full(3, {n})
    """,
    "torch paddle": """
        {a}.clone() | {a}.contiguous() | {m}.tril() | {m}.triu({k}) | F.relu({f})
        {a}.unbind({axis})[-1] | {a}.repeat_interleave({k}, {axis}) | {a}.expand([2, *{a}.shape])
        F.pad({image}, [{k}, 1, 0, 2], {one("constant", "replicate", "reflect", "circular")!r}) | F.relu6({f})
        F.embedding({indices(width, few, 2)}, {new(width, few)}) | F.leaky_relu({f}, 0.25) | {a}.unsqueeze({axis})
        F.max_pool2d(abs({image}), {pair(1, 2, 3)}, {pair(1, 2, 3)}, {one(0, 1)}, ceil_mode={flag}) | {a}.squeeze()
        F.interpolate({image}, scale_factor={one(2, 3, 1.5, 0.7)}) | F.pixel_shuffle({image}, 2) | {a}.flatten()
    """,
    "torch": """
        {a}.to(lib.{dtype}) | {a}.to(lib.{dtype}) | F.pad({a}, ({k}, 1), value={n}) | {a}.copy_({b}) | {a}.fill_({n})
        {a}.gather({axis}, {indices(a.shape[axis], *a.shape)}) | {a}.clamp_(min={n}) | {f}.round() | {a}.zero_()
        {a}.index_select({axis}, {indices(a.shape[axis], few)}) | {a}.split({k}, {axis})[0] | {a}.chunk(2, {axis})[-1]
        {image}.contiguous(memory_format=lib.channels_last) | {a}.masked_fill_({b} > 0, {n}) | {a}.diff(dim={axis})
        abs({a}).max({axis})[{one(0, 1)}] | {a}.reciprocal() | F.max_pool1d(abs({rows}), 2, {k}, 1, {one(1, 2)})
        lib.cat([{image}, {image}], {one(0, 1, 3)}) | {a}.detach() | {a}.view(-1) | F.relu({a}, inplace=True)
        {a}.add_({b}) | {a}.masked_fill({b} > 0, {n}) | {a}.masked_select({new(a.shape[-1])} > 0)
        {a}.scatter_({axis}, {indices(a.shape[axis], *a.shape)}, {n}) | {a}.masked_scatter_({b} > 0, {like(a)})
        {a}.index_copy_({axis}, {indices(a.shape[axis], a.shape[axis])}, {like(a)})
    """,
    # Paddle writes rubbish where it adds another type into a strided tensor, and where a mask outgrows its tensor.
    # It corrupts the heap where it writes to a strided one by a mask or by indices.
    "paddle": """
        {a}.astype(lib.{dtype}) | lib.split({a}, 2, {axis})[1] | {a}.transpose({list(range(len(a.shape)))[::-1]})
        lib.gather({a}, {indices(a.shape[axis], few)}, {axis}) | lib.scale({f}, 0.5, 2.0) | {f}.scale_(2.0, 1.0)
        lib.take_along_axis({a}, {indices(a.shape[axis], *a.shape)}, {axis}, False) | lib.unstack({a}, {axis})[0]
        {a}.add_({b}.astype({a}.dtype)) | {a}.contiguous().add_({b}) | {a}.detach() | {a}.view([{k}, -1])
        F.channel_shuffle({image}, {k}) | F.pixel_unshuffle({image}, 2) | {a} == {b} | {a} * 1e-15 == {n}
        lib.add_n([{f}, {like(f)}]) | lib.add_n([{f}, {like(f)}, {f}]) | ({a} + {b}).masked_fill({b} > 0, {n})
        ((z := {a} + {a}).__setitem__({like(a)} > 0, {n}), z)[1]
        ((z := {a} + {a}).__setitem__(z > 0, -z[z > 0]), z)[1]
        ((z := {a} + {a}).__setitem__({indices(a.shape[0], few)}, {a}[0]), z)[1]
    """,
}

# Each element may be off by a few units in its last place.
CURVES = {
    "numpy torch paddle": """
        lib.exp({f}) | lib.tanh({f}) | lib.sin({f}) | lib.cos({f}) | lib.log({f}) | lib.log1p({f}) | lib.expm1({f})
        lib.sqrt({f}) | lib.tan({f}) | lib.log2({f}) | lib.log10({f}) | lib.asin({f}) | lib.acos({f}) | lib.atan({f})
        {f} ** {one(3, 0.5, -0.5, 1.7, -1, 0)} | {f} ** {like(f)} | lib.maximum({a}, {b}) | lib.minimum({a}, {b})
    """,
    "torch paddle": """
        F.sigmoid({f}) | {f}.erf() | {f}.rsqrt() | F.silu({f}) | F.gelu({f}) | F.gelu({f}, approximate="tanh")
        F.elu({f}) | F.softplus({f}) | F.hardswish({f}) | F.hardsigmoid({f}) | F.relu({f})
        F.prelu({image}, {new(image.shape[1])})
    """,
    # On Intel's processors with AVX-512, Paddle's quotients are not rounded correctly.
    "paddle": """
        F.selu({f}) | F.swiglu({f}, {like(f)}) | F.swiglu({f}) | lib._legacy_C_ops.hard_swish({f})
        {a} / {b} | {n} / {a}
    """,
}

# The order of a sum is free, so its error grows with its terms, however small the result is.
SUMS = {
    "numpy torch paddle": """
        {f}.sum({axes}) | {f}.sum({axis}) | {f}.sum() | {f}.mean({axes}) | {f}.cumsum({axis}) | lib.amax({f}, {axes})
        {f} @ {new(f.shape[-1], width)} | {f} @ {new(width, f.shape[-1])}.T | {f} @ {new(f.shape[-1])} | {f}.min()
        {new(width, m.shape[-2])} @ {m} | {m} @ {new(*m.shape[:-2], m.shape[-1], width)}
        {f} @ {new(f.shape[-1], width)} + {new(width)} | {m} @ {new(m.shape[-1], m.shape[-1])} + {m}
        {m}[...] = {m} @ {new(m.shape[-1], m.shape[-1])} | ({f} @ {new(f.shape[-1], width)}).clip(-1, 2)
    """,
    "numpy": """
        {f}.var({axis}) | {f}.std({axes}, ddof=1) | lib.linalg.norm({f}, axis={axis}) | {i}.mean({axis})
        lib.einsum("ij,{one("ij->i", "ij->j", "ij->")}", {new(few, width)}, {new(few, width)})
    """,
    "torch paddle": """
        F.conv2d({image}, {filters}, {bias(filters.shape[0])}, {window}, {groups})
        F.conv2d({image}, {squares(groups)}, {bias(image.shape[1])}, 1, 1, 1, {groups})
        F.relu(F.conv2d({image}, {filters}, {bias(filters.shape[0])}, {window}, {groups}))
        F.conv2d({image}, {squares(1)}, None, 1, 1) + {image}
        F.conv2d(F.pad({image}, [1, {k}, 0, 1]), {filters}, None, {window}, {groups})
        F.batch_norm({image}, {weight(image.shape[1])}, {positive(image.shape[1])}, {channel_weights})
        F.avg_pool2d({image}, {pair(1, 2, 3)}, {pair(1, 2, 3)}, {one(0, 1)}, {flag}, {flag})
        F.adaptive_avg_pool2d({image}, {pair(1, 2, 3)}) | F.softmax({f}, {axis}) | F.log_softmax({f}, {axis})
        F.softmax({f}, -1) | F.mish({f})
        F.softmax({heads} @ {keys}.mT * 0.25, -1) @ {like(keys)}
        F.softmax({heads} @ {keys}.mT / 3 + {new(heads.shape[2], keys.shape[2])}, -1) @ {keys}
        F.softmax(({heads} @ {keys}.mT).masked_fill({mask}, {one("-1e9", "-lib.inf")}), -1) @ {like(keys)}
    """,
    "torch": """
        F.linear({f}, {new(width, f.shape[-1])}, {bias(width)}) | F.gelu(F.linear({f}, {new(width, f.shape[-1])}))
        F.scaled_dot_product_attention({heads}, {keys}, {like(keys)}, is_causal={flag})
        F.scaled_dot_product_attention({heads}, {keys}, {like(keys)}, {mask})
        F.scaled_dot_product_attention({heads}, {keys}[:, :1], {keys}[:, -1:], scale=0.2, enable_gqa=True)
        F.conv1d({rows}, {weight(few, rows.shape[1], k)}, {bias(few)}, {one(1, 2)}, {one(0, 1, 2)})
        F.conv_transpose2d({image}, {weight(image.shape[1], few, k, 2)}, {bias(few)}, {pair(1, 2, 3)}, {crop})
        lib.einsum("abc,adc->{one("abd", "dab", "bda")}", {rows}, {new(rows.shape[0], few, rows.shape[2])})
        {f}.var({axis}) | {f}.std({axes}, keepdim=True) | lib.linalg.vector_norm({f}, {one(1, 2)}, {axes})
        {f}.add({like(f)}, alpha=0.3) | {f}.lerp({like(f)}, {one(0.1, 0.8)}) | {f}.addcmul({like(f)}, {f}, value=2)
        {f}.index_add_(0, {indices(f.shape[0], f.shape[0])}, {like(f)})
        {f}.scatter_add_(-1, {indices(f.shape[-1], *f.shape)}, {like(f)})
    """,
    "paddle": """
        F.linear({f}, {new(f.shape[-1], width)}, {bias(width)}) | lib.matmul({m}, {like(m)}, transpose_y=True)
        F.conv2d_transpose({image}, {weight(image.shape[1], few, k, 2)}, {bias(few)}, {pair(1, 2, 3)}, {crop})
        F.conv2d({image}, {weight(few, image.shape[3], k, k)}, None, 2, "SAME", data_format="NHWC")
    """,
}

# These multiply an error by some hundreds: a mean's by the inverse root of their epsilon, or a place's by its distance.
NORMS = {
    "torch paddle": """
        F.layer_norm({f}, [{f.shape[-1]}], {bias(f.shape[-1])}, {bias(f.shape[-1])})
        F.layer_norm({m}, {list(m.shape[-2:])}) | F.instance_norm({image}) | F.normalize({m})
        F.interpolate({image}[:, :, :99, :99], [{few}, {k} + 4], mode="bilinear", align_corners={flag})
    """,
    "torch": """
        F.rms_norm({f}, [{f.shape[-1]}], {bias(f.shape[-1])})
        F.group_norm({image}, {groups}, weight={bias(image.shape[1])}, bias={bias(image.shape[1])})
    """,
}

# The framework subtracts a mean's square from the mean of the squares, and so loses most of a small variance.
MOMENTS = {"paddle": "F.group_norm({image}, {groups}, weight={bias(image.shape[1])}, bias={bias(image.shape[1])})"}

# Only the gradient fuzzer takes these.
TRAINING = {
    "torch paddle": """
        F.dropout({f}, {one(0.1, 0.5)}) | F.mse_loss({f}, {like(f)}) | F.l1_loss({f}, {like(f)})
        F.smooth_l1_loss({f}, {like(f)})
        F.cross_entropy({m}.reshape([{m}.shape[0], -1]), {labels(m.shape[-1], m.shape[0])}, ignore_index={one(-100, 0)})
        F.binary_cross_entropy(F.sigmoid({f}), F.sigmoid({like(f)}).detach()) | lib.logsumexp({f}, {axis})
        F.kl_div({f}, F.sigmoid({like(f)}).detach(), reduction="sum")
        F.binary_cross_entropy_with_logits({f}, {like(f)}) | {f} * {f}.detach() | {f} / ({like(f)} ** 2 + 1)
        F.batch_norm({image}, {weight(image.shape[1])}.detach(), {positive(image.shape[1])}.detach(), \
            {channel_weights}, True)
        F.embedding({indices(width, few, 2)}, {new(width, few)}, 0) | F.hardtanh({f})
        {f}.std() | lib.amax({f}, {axis})
    """,
    "paddle": """
        F.log_sigmoid({f}) | lib.index_add({new(width, few)}, {labels(width, 5)}, 0, {new(5, few)}) | {f}.norm()
        F.nll_loss({new(few, width)}, {labels(width, few)}, reduction={one("none", "mean")!r})
        F.cross_entropy({new(few, width)}, {labels(width, few)}, label_smoothing=0.1)
        F.cross_entropy({new(few, width, 3)}, {labels(width, few, 3)}, axis=1)
    """,
    "torch": """
        F.cross_entropy({m}, {labels(m.shape[1], m.shape[0], *m.shape[2:])}, {positive(m.shape[1])}.detach(), \
            label_smoothing=0.1)
        F.nll_loss({m}, {labels(m.shape[1], m.shape[0], *m.shape[2:])}, reduction={one("none", "sum")!r})
        F.scaled_dot_product_attention({heads}, {keys}, {like(keys)}, dropout_p=0.2, is_causal={flag})
        F.scaled_dot_product_attention({heads}, {keys}, {like(keys)}, {new(heads.shape[2], keys.shape[2])})
        F.logsigmoid({f}) | F.cosine_similarity({f}, {like(f)}, {axis}) | {f}.max({axis})[0] | F.dropout2d({image}, 0.3)
        F.cross_entropy({m}, {like(m)}.softmax(1), label_smoothing={one(0.0, 0.1)})
        {new(width, few)}.index_add(0, {labels(width, 5)}, {new(5, few)})
        {new(few, width)}.scatter_add(1, {labels(width, few, 5)}, {new(few, 5)})
        ({new(width, few)} * 2).scatter_add_(0, {labels(width, 5, 1)}.expand(5, {few}), {new(5, few)})
        F.huber_loss({f}, {like(f)}, delta=0.5) | F.relu({f} * 2, inplace=True) | ({f} + 1).mul_({like(f)})
        F.batch_norm({m}, None, None, None, None, True) | F.glu({f}) | ({f} - 1).add_({like(f)}).div_(2)
    """,
}

KINDS = {"exact": EXACT, "curve": CURVES, "sum": SUMS, "norm": NORMS, "moments": MOMENTS, "training": TRAINING}


@functools.cache
def templates(framework, kind):
    """Compiled, to be evaluated with a Draw for their names."""
    text = "\n".join(steps for names, steps in KINDS[kind].items() if framework in names.split())
    lines = [line.strip() for line in text.replace(" | ", "\n").splitlines()]
    return [compile(f"f'''{line}'''", line, "eval") for line in lines if line]
