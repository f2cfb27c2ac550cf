"""`causal_softmax` against its float64 reference, on the CPU path and on a GPU."""

import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

pytest.importorskip(
    "toolpin_kernels.causal_softmax", reason="needs an environment with nvcc to be built"
)

from toolpin_kernels.bench import check_close
from toolpin_kernels.causal_softmax import benchmark, causal_softmax, reference
from toolpin_kernels.native_loader import TORCH_VERSION

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
operators = pytest.mark.skipif(TORCH_VERSION < (2, 4), reason="needs torch 2.4")
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
# Within a warp, over several warps with ragged rows, and with whole packs.
lengths = pytest.mark.parametrize("length", [13, 1027, 1032])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request):
    return request.param


def scores(*shape, device="cpu", dtype=torch.float32):
    return torch.randn(*shape, shape[-1], device=device, dtype=dtype).mul_(3)


def both_ways(x, grad, scale=0.7, softmax=causal_softmax):
    x = x.detach().requires_grad_()
    y = softmax(x, scale)
    return y.detach(), torch.autograd.grad(y, x, grad)[0]


def verify(x, grad, scale=0.7):
    y, dx = both_ways(x, grad, scale)
    for result in (y, dx):
        assert (result.dtype, result.device) == (x.dtype, x.device)
        assert result.is_contiguous()
        assert not result.triu(1).any()
    check_close("y", y, reference.forward(x, scale))
    check_close("dx", dx, reference.backward(grad, y, scale), slack=1e-3)


def verify_row(x, grad, y, dx, row, scale=0.7):
    """For matrices that are too large to store in float64."""
    x, grad, seen = (t[row, : row + 1].double() for t in (x, grad, y))
    check_close("y", y[row, : row + 1], (x * scale).softmax(0))
    check_close("dx", dx[row, : row + 1], scale * seen * (grad - grad @ seen), slack=1e-3)
    assert not y[row, row + 1 :].any()
    assert not dx[row, row + 1 :].any()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def need_memory(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes * 1e9:
        pytest.skip(f"needs {gigabytes} GB of free GPU memory")


def test_reference_follows_the_definition():
    x, grad = scores(5).double().requires_grad_(), scores(5).double()
    weights = (0.7 * x).exp().tril()
    y = weights / weights.sum(-1, keepdim=True)
    torch.testing.assert_close(reference.forward(x, 0.7), y)
    torch.testing.assert_close(reference.backward(grad, y, 0.7), torch.autograd.grad(y, x, grad)[0])


@dtypes
def test_short_lengths(device, dtype):
    for length in [
        *range(1, 43),
        63,
        64,
        65,
        121,
        127,
        128,
        129,
        153,
        160,
        161,
        255,
        256,
        257,
        320,
    ]:
        verify(*scores(2, 3, length, device=device, dtype=dtype))


@gpu
@dtypes
@pytest.mark.parametrize(
    "length",
    [
        *(509, 511, 512, 1023, 1024, 1025, 1273, 1279, 1280, 1281, 1288, 1529, 1531, 1536, 1537),
        *(1265, 1266, 1544, 1793, 2033, 2034, 2041, 2042),
        *(2047, 2048, 2561, 3000, 3065, 3072, 3073, 4096, 4099),
    ],
)
def test_lengths_around_each_block_size(dtype, length):
    verify(*scores(2, 3, length, device="cuda", dtype=dtype))


@gpu
@dtypes
@pytest.mark.parametrize("length", [16381, 16383, 16384, 35833, 35840, 40953, 40960, 40963])
def test_long_rows(dtype, length):
    need_memory(math.ceil(20 * length**2 / 1e9))
    x, grad = (scores(length, device="cuda", dtype=dtype) for _ in range(2))
    for tensor in (x, grad):
        tensor.masked_fill_(reference.above_diagonal(x), math.nan)
    x[-2, :-9] = -math.inf
    x[-20] = -math.inf
    y, dx = both_ways(x, grad)
    for row in [*range(9), *range(9, length - 20, 1999), *range(length - 9, length)]:
        verify_row(x, grad, y, dx, row)
    assert y[-20, :-19].isnan().all()
    assert not y[-20, -19:].any()


@gpu
@pytest.mark.parametrize(("matrices", "length"), [(2049, 1024), (1, 46349)])
def test_over_two_billion_elements(matrices, length):
    need_memory(20)
    x, grad = (scores(matrices, length, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    assert x.numel() > 2**31
    y, dx = both_ways(x, grad)
    for row in (0, length // 2, length - 1):
        verify_row(x[-1], grad[-1], y[-1], dx[-1], row)


@gpu
def test_more_rows_than_one_launch_takes():
    need_memory(28)
    x, grad = (scores(2**30 // 3 + 99, 3, device="cuda", dtype=torch.float16) for _ in range(2))
    y, dx = both_ways(x, grad)
    assert_same((y[-200:], dx[-200:]), both_ways(x[-200:], grad[-200:]))


@pytest.mark.parametrize("shape", [(7,), (2, 1, 3, 7), (0, 7), (2, 0, 7), (3, 0)], ids=str)
def test_batch_dimensions(device, shape):
    verify(scores(*shape, device=device), scores(*shape, device=device))


@dtypes
@pytest.mark.parametrize("scale", [1, -0.3, 0.0, 1e-3, 1e-50])
def test_scales(device, dtype, scale):
    verify(*scores(2, 2, 37, device=device, dtype=dtype), scale)


LAYOUTS = {
    "transposed": lambda t: t.mT,
    "permuted": lambda t: t.transpose(0, 1).contiguous().transpose(0, 1),
    "sliced": lambda t: torch.cat([t, t], -1)[..., ::2],
    "expanded": lambda t: t[:1, :1].expand_as(t),
    "unaligned": lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view_as(t),
    "negated": lambda t: t._neg_view(),
}


@dtypes
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, dtype, layout):
    verify(*map(LAYOUTS[layout], scores(2, 3, 24, device=device, dtype=dtype)))


@dtypes
@lengths
def test_masked_half_is_ignored_and_inputs_are_kept(device, dtype, length):
    clean = scores(2, 1, length, device=device, dtype=dtype)
    garbage = clean.new_tensor([math.nan, math.inf, -math.inf, 6e4])
    garbage = garbage[torch.randint(4, clean.shape, device=device)]
    dirty = torch.where(reference.above_diagonal(clean), garbage, clean)
    before = dirty.clone()
    assert_same(both_ways(*dirty), both_ways(*clean))
    assert_same(dirty, before)


@dtypes
@lengths
def test_padding_masks(device, dtype, length):
    x, grad = scores(2, 1, length, device=device, dtype=dtype)
    x[..., 1:-3] = -math.inf
    x[..., 5, :] = torch.finfo(dtype).min
    x[..., 6, :2] = torch.finfo(dtype).max
    verify(x, grad, 1.0)


@dtypes
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_an_undefined_row_stays_in_its_visible_part(device, dtype, value):
    x, grad = scores(2, 21, device=device, dtype=dtype)
    expected = both_ways(x, grad)
    x[9, : 10 if value < 0 else 1] = value
    for result in expected:
        result[9, :10] = math.nan
    assert_same(both_ways(x, grad), expected)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: (x.tolist(), 1.0), TypeError, "must be a tensor"),
        (lambda x: (x.double(), 1.0), TypeError, "float64"),
        (lambda x: (x.int(), 1.0), TypeError, "int32"),
        (lambda x: (x.to_sparse(), 1.0), TypeError, "dense"),
        (lambda x: (x[0], 1.0), ValueError, "shape"),
        (lambda x: (x[1:], 1.0), ValueError, "shape"),
        (lambda x: (x, x[0, 0]), TypeError, "must be a number"),
        (lambda x: (x, "1"), TypeError, "must be a number"),
        (lambda x: (x, math.nan), ValueError, "finite"),
        (lambda x: (x, 1e39), ValueError, "finite"),
    ],
)
def test_refusals(device, make, error, message):
    with pytest.raises(error, match=message):
        causal_softmax(*make(scores(4, device=device)))


def test_freed_storage_is_refused(device):
    x = scores(2, 4, device=device)[1]
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed"):
        causal_softmax(x)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("freed", ["y", "grad"])
def test_freed_storage_is_refused_in_the_backward_pass(device, freed, start):
    y = causal_softmax(scores(4, device=device).requires_grad_())
    grad = scores(2, 4, device=device)[start]
    (y if freed == "y" else grad).untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed"):
        y.backward(grad)


def test_a_saved_result_may_come_back_in_another_layout(device):
    x, grad = scores(2, 3, 24, device=device)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.mT.contiguous(), lambda t: t.mT):
        verify(x, grad)


def test_editing_the_result_is_noticed(device):
    y = causal_softmax(scores(4, device=device).requires_grad_())
    y.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_double_backward(device):
    def second(softmax, x, grad):
        x = x.detach().requires_grad_()
        (dx,) = torch.autograd.grad(softmax(x, 0.7), x, grad, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), x)[0]

    pair = scores(2, 9, device=device)
    expected = second(reference.forward, *pair.double())
    check_close("the second derivative", second(causal_softmax, *pair), expected, slack=1e-4)


def test_function_transforms(device):
    x = scores(2, 5, device=device)
    torch.testing.assert_close(torch.vmap(causal_softmax)(x), causal_softmax(x))
    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(causal_softmax, x)
    torch.testing.assert_close(jacobian(causal_softmax, x, vectorize=True), expected)
    torch.testing.assert_close(torch.func.jacfwd(causal_softmax)(x), expected)


def by_dual_numbers(softmax, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(softmax(forward_ad.make_dual(x, tangent))).tangent


DERIVATIVES = {
    "dual numbers": by_dual_numbers,
    "jvp": lambda softmax, x, tangent: torch.func.jvp(softmax, (x,), (tangent,))[1],
    "grad": lambda softmax, x, dy: torch.func.grad(lambda x: (softmax(x) * dy).sum())(x),
}


@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("how", ["eager", "traced", "traced before", "compiled"])
def test_no_tracer_drops_a_derivative(device, derivative, how):
    if how != "eager" and TORCH_VERSION < (2, 4):
        pytest.skip("needs torch 2.4")
    pair = [scores(2, 4, device=device) for _ in range(2)]

    softmax = make_fx(lambda x: causal_softmax(x))(pair[0]) if "before" in how else causal_softmax

    def find(x, other):
        return DERIVATIVES[derivative](softmax, x, other)

    if how == "traced":
        find = make_fx(find)(*pair)
    elif how == "compiled":
        torch.compiler.reset()
        find = torch.compile(find, backend="aot_eager")
    expected = DERIVATIVES[derivative](lambda x: reference.forward(x, 1.0, x.dtype), *pair)
    torch.testing.assert_close(find(*pair), expected)


def test_the_scale_is_checked_with_tangents_too(device):
    with forward_ad.dual_level(), pytest.raises(ValueError, match="finite"):
        causal_softmax(scores(4, device=device), math.inf)


def test_a_tangent_passes_through_the_backward_pass(device):
    x, grad, tangent = (each.clone() for each in scores(3, 4, device=device))
    y = causal_softmax(x.requires_grad_())

    def backward(grad):
        return torch.autograd.grad(y, x, grad, retain_graph=True)[0]

    torch.testing.assert_close(by_dual_numbers(backward, grad, tangent), backward(tangent))


@gpu
def test_side_stream():
    source = scores(2, 4, 512, device="cuda")
    expected = both_ways(*source)
    pair = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream, the kernel would run before its input arrives.
        torch.cuda._sleep(50_000_000)
        actual = both_ways(*pair.copy_(source))
    torch.cuda.synchronize()
    assert_same(actual, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_device_that_is_not_current():
    with torch.cuda.device(0):
        verify(*scores(2, 3, 100, device="cuda:1"))
        assert torch.cuda.current_device() == 0


@gpu
def test_cuda_graph():
    pair = scores(2, 4, 200, device="cuda")
    both_ways(*pair)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = both_ways(*pair)
    for _ in range(2):
        pair.normal_()
        for result in captured:
            result.fill_(math.nan)
        graph.replay()
        assert_same(captured, both_ways(*pair))


@operators
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_as_one_graph(device, dynamic):
    def attend(x, _):
        return causal_softmax(x.mT, x.shape[0] ** -0.5) * 2

    torch.compiler.reset()
    # Inductor would spend most of a minute compiling C++ for the CPU.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(attend, fullgraph=True, dynamic=dynamic, backend=backend)
    for shape in ((3, 16), (4, 21)):
        pair = scores(2, *shape, device=device, dtype=torch.bfloat16)
        assert_same(both_ways(*pair, softmax=compiled), both_ways(*pair, softmax=attend))


@operators
def test_tracers_see_both_operators(device):
    traced = make_fx(lambda x, grad: both_ways(x, grad))(*scores(2, 8, device=device))
    assert "toolpin.causal_softmax.default" in traced.code
    assert "toolpin.causal_softmax_backward.default" in traced.code
    pair = scores(2, 8, device=device)
    assert_same(traced(*pair), both_ways(*pair))


@operators
def test_operator_registration(device):
    x, grad = scores(2, 3, 8, device=device)
    torch.library.opcheck(torch.ops.toolpin.causal_softmax, (x.mT.requires_grad_(), 0.7))
    torch.library.opcheck(torch.ops.toolpin.causal_softmax_backward, (grad.mT, x.detach(), 0.7))
    for wrong in (grad[1:], grad.half()):
        with pytest.raises(ValueError, match="the gradient is"):
            torch.ops.toolpin.causal_softmax_backward(wrong, x, 0.7)


@pytest.mark.parametrize("setup", [benchmark._forward, benchmark._backward])
def test_benchmark_rival_computes_the_same(setup):
    workload = setup(lambda: [scores(2, 16)])
    workload.check()
    torch.testing.assert_close(workload.kernel(), workload.rivals["torch"]())
