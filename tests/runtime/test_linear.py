"""The CPU's quicker layers give what PyTorch's own do."""

import pytest
import torch
from torch import nn

from captionplan.runtime.counting import Work
from captionplan.runtime.linear import Linear, LSTMCell, adopt, product, round_rows

BF16 = {"atol": 0.03, "rtol": 0.03}


def twins(ours, theirs, *sizes):
    torch.manual_seed(0)
    layer, plain = ours(*sizes), theirs(*sizes)
    plain.load_state_dict(layer.state_dict())
    return layer, plain


def in_bf16(enabled=True):
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled)


def test_rounding_adds_few_rows_and_leaves_few_shapes():
    rounded = {rows: round_rows(rows) for rows in range(1, 4097)}
    assert all(0 <= more - rows < max(8, rows / 16) for rows, more in rounded.items())
    assert all(rounded[more] == more for more in rounded.values())
    assert len(set(rounded.values())) <= 100


@pytest.mark.parametrize("shape", [(1, 6), (5, 6), (8, 6), (3, 7, 6), (0, 6)])
@pytest.mark.parametrize("bf16", [False, True])
def test_outputs_and_gradients_are_pytorchs(shape, bf16):
    layers, x = twins(Linear, nn.Linear, 6, 4), torch.randn(shape)
    found = []
    for layer in layers:
        own = x.clone().requires_grad_()
        with in_bf16(bf16):
            output = layer(own)
        output.float().square().sum().backward()
        found.append((output, own.grad, layer.weight.grad, layer.bias.grad))
    torch.testing.assert_close(*found, **(BF16 if bf16 else {}))


@pytest.fixture
def onednn(monkeypatch):
    """On any CPU."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr("captionplan.runtime.linear._ONEDNN", True)


LAID_OUT = {
    "plainly": lambda x: x[:200, :192].contiguous(),
    "as after attention": lambda x: x[:192, :200].T.unflatten(0, (4, 50)),
    "with gaps": lambda x: x[::2, 1:385:2],
    "as a part of each row": lambda x: x[:200, :192],
    "as one row repeated": lambda x: x[0, :192].expand(200, -1),
}


@pytest.mark.parametrize("layout", LAID_OUT)
@pytest.mark.parametrize("bias", [False, True])
def test_a_large_product_and_two_orders_of_its_gradients_are_pytorchs(layout, bias, onednn):
    layers, found = twins(Linear, nn.Linear, 192, 250, bias), []
    x = LAID_OUT[layout](torch.randn(400, 400))
    for layer in layers:
        inputs = [x.detach().requires_grad_(), *layer.parameters()]
        output = layer(inputs[0]).relu_()
        first = torch.autograd.grad(output.square().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(first[0].square().mean(), layer.weight)
        with torch.no_grad():
            found.append([layer(x), output, *first, *second])
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(found[0][:2], found[1][:2], atol=1e-4, rtol=1e-4)
    assert [output.requires_grad for output in found[0][:2]] == [False, True]


def test_batches_of_nearly_one_size_give_onednn_the_same_shapes(onednn):
    layer, counted = Linear(256, 256), set()
    for rows in range(241, 249):
        with Work() as work:
            layer(torch.randn(rows, 256, requires_grad=True)).sum().backward()
        counted.add(work.flops)
    assert counted == {3 * 2 * 248 * 256**2}


def test_a_weight_and_a_bias_may_have_gaps(onednn):
    x, weight, bias = torch.randn(200, 192), torch.randn(250, 384)[:, ::2], torch.randn(500)[::2]
    with torch.no_grad():
        torch.testing.assert_close(product(x, weight, bias), x @ weight.T + bias, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rows", [5, 8])
@pytest.mark.parametrize("bf16", [False, True])
def test_two_steps_of_the_cell_are_pytorchs(rows, bf16):
    cells, x = twins(LSTMCell, nn.LSTMCell, 6, 4), torch.randn(2, rows, 6)
    with in_bf16(bf16):
        found = [cell(x[1], cell(x[0])) for cell in cells]
    torch.testing.assert_close(*found, **(BF16 if bf16 else {}))


def test_adopting_keeps_the_weights_and_leaves_subclasses_alone():
    class Theirs(nn.Linear):
        pass

    model = nn.Sequential(nn.Sequential(nn.Linear(3, 3)), Theirs(3, 3))
    weights = list(model.parameters())
    adopt(model)
    assert (type(model[0][0]), type(model[1])) == (Linear, Theirs)
    assert all(before is after for before, after in zip(weights, model.parameters(), strict=True))


def test_a_single_vector_goes_through_in_bf16():
    layer, vector = Linear(4, 3), torch.ones(4)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(layer(vector), torch.nn.functional.linear(vector, layer.weight, layer.bias))
