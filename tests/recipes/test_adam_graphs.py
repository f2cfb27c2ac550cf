"""Steps captured in CUDA graphs."""

import importlib

import pytest
import torch
from adam_support import fill_grads

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

RECIPES = {"FusedAdam": "fused_adam", "FusedEmaAdam": "fused_ema_adam", "HybridAdam": "hybrid_adam"}


class Run:
    """A small model in training, the same for every instance."""

    def __init__(self, name="FusedAdam", **options):
        torch.manual_seed(0)
        self.params = [torch.randn(n, device="cuda", requires_grad=True) for n in (70_000, 5)]
        self.lr = torch.tensor(0.1, device="cuda")
        cls = getattr(importlib.import_module(f"toolpin_kernels.{RECIPES[name]}"), name)
        self.optimizer = cls(self.params, lr=self.lr, weight_decay=0.1, **options)

    def step(self):
        self.optimizer.zero_grad(set_to_none=True)
        sum(param.sin().sum() for param in self.params).backward()
        self.optimizer.step()
        self.lr.mul_(0.9)

    def capture(self, work=None):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            (work or self.step)()
        return graph

    def assert_equals(self, other):
        ours, theirs = ((run.params, run.optimizer.state_dict()["state"]) for run in (self, other))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("max_grad_norm", [None, 1.0])
def test_replays_equal_eager_steps(name, max_grad_norm):
    eager, graphed = (Run(name, capturable=c, max_grad_norm=max_grad_norm) for c in (False, True))
    graphed.step()
    graph = graphed.capture()
    for _ in range(5):
        graph.replay()
    for _ in range(6):
        eager.step()
    graphed.assert_equals(eager)


def test_two_graphs_and_eager_steps_take_turns():
    eager, graphed = Run(), Run(capturable=True)
    graphed.step()
    first, second = graphed.capture(), graphed.capture()
    turns = [first.replay, graphed.step, second.replay, graphed.step, first.replay, graphed.step]
    for turn in turns:
        turn()
    for _ in range(1 + len(turns)):
        eager.step()
    graphed.assert_equals(eager)


def test_a_graph_outlives_a_new_table():
    eager, graphed = Run(), Run(capturable=True)
    graphed.step()
    graph = graphed.capture()
    graphed.optimizer.add_param_group({"params": []})
    graphed.step()
    litter = [torch.full((n,), -1, device="cuda") for n in (1, 8, 64) for _ in range(50)]
    graph.replay()
    for _ in range(3):
        eager.step()
    graphed.assert_equals(eager)
    assert all((tensor == -1).all() for tensor in litter)


def refused(run, message):
    def work():
        run.lr.mul_(1)
        with pytest.raises(RuntimeError, match=message):
            run.optimizer.step()

    run.capture(work)


def test_capture_needs_capturable():
    run = Run()
    run.step()
    refused(run, "`capturable`")


def test_capture_is_noticed_on_the_stream_of_the_last_step():
    run, stream = Run(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run.step()
        run.step()
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        run.lr.mul_(1)
        with pytest.raises(RuntimeError, match="`capturable`"):
            run.optimizer.step()


def test_capture_needs_an_eager_step_first():
    run = Run(capturable=True)
    fill_grads(run.params)
    refused(run, "eager step")
    assert not run.optimizer.state


def test_cpu_parameters_cannot_be_captured():
    run = Run("HybridAdam", capturable=True)
    run.params.append(torch.ones(3, requires_grad=True))
    run.optimizer.add_param_group({"params": run.params[-1:]})
    fill_grads(run.params)
    run.optimizer.step()
    refused(run, "cuda:0 and cpu")
