"""The resolver's choices and refusals, in words."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from toolpin.errors import ToolpinError
from toolpin.host import detect
from toolpin.resolver.search import Choice, Rejection, Resolver
from toolpin.toolchain import facts
from toolpin.toolchain.model import TITLES, Toolchain
from toolpin.toolchain.request import Refusal, Request
from toolpin.toolchain.versions import major, minor, release, satisfies, shown

MOST_LINES = 4
_WRONG_CHANNEL = "check `--platform` and `--channel`; toolpin needs conda-forge's packages"


def choose(resolver: Resolver, request: Request, held: Toolchain | None = None) -> Choice:
    """The best toolchain, or a refusal that names the clash and the nearest request that works."""
    search = resolver.search(request, held)
    if choice := search.best():
        return choice
    platform, source = resolver.channels.platform, resolver.source.label(resolver)
    asked = request.without("platform")
    if not (known := [torch.version for torch in resolver.torches]):
        raise ToolpinError(
            f"{source} has no torch for {platform}",
            hint=_WRONG_CHANNEL,
        )
    if not any(satisfies(version, request.torch) for version in known):
        series = ", ".join(list(dict.fromkeys(map(minor, known)))[:12])
        message = f"{source} has no torch {shown(request.torch or '')}; it has {series}"
    else:
        wanted = f"`{asked.flags()}`" if asked.flags() else "the default target"
        decisive = _decisive(search.rejections)
        # That one release has no CUDA build says nothing once another has one.
        lines = _summary([r for r in decisive if r.toolchain.torch_cuda] or decisive)[:MOST_LINES]
        message = "\n- ".join([f"no toolchain for {platform} fits {wanted}", *lines])
    raise Refusal(message, *_nearest(resolver, request))


def why(choice: Choice, request: Request) -> dict[str, str]:
    """For each part, why it was chosen and why newer ones were not."""
    chosen = choice.toolchain
    kind = "CUDA" if chosen.torch_cuda else "CPU"
    newer = [r for r in choice.passed_over if _is_before(r.toolchain, chosen)]
    reasons = {
        "torch": [
            f"the newest {_of(request.torch)}with a {kind} build that fits",
            *_summary(_decisive(newer))[:MOST_LINES],
        ]
    }
    if chosen.nvcc:
        own = minor(chosen.nvcc) == chosen.torch_cuda
        nearest = f"the nearest to torch's CUDA {chosen.torch_cuda} that fits"
        reasons["nvcc"] = ["the CUDA version that torch was built with" if own else nearest]
    accepts = "nvcc and torch both accept" if chosen.nvcc else "torch accepts"
    reasons["gcc"] = [f"the newest {_of(request.gcc)}that {accepts}"]
    reasons["python"] = [f"the newest {_of(request.python)}that this torch is built for"]
    reasons["sysroot"] = [f"what it builds loads on glibc {chosen.sysroot} and later"]
    for part in ("nvcc", "gcc", "python"):
        beside = [r for r in choice.passed_over if r.part == part and _is_beside(r, chosen)]
        if part != "nvcc":
            beside = [r for r in beside if _version(r) > release(getattr(chosen, part))]
        for reason, group in _by_reason(beside):
            span = _span([getattr(rejection.toolchain, part) for rejection in group])
            reasons[part].append(f"{TITLES[part]} {span}: {reason}")
    for part in ("torch", "gcc", "python"):
        if minor(getattr(choice.held, part) or "0") == minor(getattr(chosen, part)):
            reasons[part] = ["kept from the earlier lock; `toolpin update` looks for a newer one"]
    return {part: "\n".join(lines) for part, lines in reasons.items()}


def headline(toolchain: Toolchain) -> str:
    flavour = f"CUDA {toolchain.torch_cuda}" if toolchain.torch_cuda else "CPU"
    nvcc = f"nvcc {minor(toolchain.nvcc)}, " if toolchain.nvcc else ""
    gcc, python = major(toolchain.gcc or ""), minor(toolchain.python or "")
    return f"torch {toolchain.torch} ({flavour}), {nvcc}g++ {gcc} and Python {python}"


def _of(spec: str | None) -> str:
    return f"{shown(spec)} " if spec else ""


def _version(rejection: Rejection) -> tuple[int, ...]:
    return release(getattr(rejection.toolchain, rejection.part))


def _build(toolchain: Toolchain) -> tuple[str | None, str | None]:
    return toolchain.torch, toolchain.torch_cuda


def _is_before(other: Toolchain, chosen: Toolchain) -> bool:
    is_newer = release(other.torch or "") >= release(chosen.torch or "")
    return is_newer and _build(other) != _build(chosen)


def _is_beside(rejection: Rejection, chosen: Toolchain) -> bool:
    """Whether the rejected part was an option for the build and nvcc that were chosen."""
    same_nvcc = rejection.part == "nvcc" or rejection.toolchain.nvcc == chosen.nvcc
    return _build(rejection.toolchain) == _build(chosen) and same_nvcc


def _decisive(rejections: list[Rejection]) -> list[Rejection]:
    """For each torch build, the rejection that ended its search; newest torch first."""
    last = {_build(rejection.toolchain): rejection for rejection in rejections}
    return sorted(last.values(), key=lambda r: release(r.toolchain.torch or ""), reverse=True)


def _summary(rejections: list[Rejection]) -> list[str]:
    """One line for each reason, with the torch builds that it rules out."""
    named = [
        r
        if r.part == "torch" or TITLES[r.part] in r.reason
        else replace(r, reason=f"with {TITLES[r.part]} {getattr(r.toolchain, r.part)}, {r.reason}")
        for r in rejections
    ]
    lines = []
    for reason, group in _by_reason(named):
        cudas = [r.toolchain.torch_cuda for r in group if r.toolchain.torch_cuda]
        flavour = f" (CUDA {_span(cudas)})" if cudas else ""
        lines.append(f"torch {_span([r.toolchain.torch or '' for r in group])}{flavour}: {reason}")
    return lines


def _by_reason(rejections: Iterable[Rejection]) -> Iterable[tuple[str, list[Rejection]]]:
    groups: dict[str, list[Rejection]] = {}
    for rejection in rejections:
        groups.setdefault(rejection.reason, []).append(rejection)
    return groups.items()


def _span(versions: list[str]) -> str:
    ordered = sorted(set(versions), key=release)
    return f"{ordered[0]} to {ordered[-1]}" if len(ordered) > 2 else " and ".join(ordered)


def _nearest(resolver: Resolver, request: Request) -> list[str | Request]:
    """Advice that names the request closest to `request` that has a toolchain."""
    for relaxed in _relaxations(request):
        if not (toolchain := _closest(resolver, relaxed, request)):
            continue
        exact = _with_versions(relaxed, request, toolchain)
        # A driver or a version, once named, can change which of the toolchains is the best.
        if not (locked := _first(resolver, exact)):
            continue
        advice: list[str | Request] = [_as_typed(exact), f" locks {headline(locked)}"]
        if exact.driver not in (request.driver, None):
            advice.insert(0, "after a driver upgrade, ")
        on_cpu = Request(cpu=True).over(request)
        keeps_more = exact.torch != request.torch or exact.driver != request.driver
        if keeps_more and not exact.cpu and _first(resolver, on_cpu):
            advice += ["; without CUDA, ", _as_typed(on_cpu), " works as it is"]
        return advice
    if resolver.others or resolver.torch_requirements:
        return ["loosen or remove the dependency that clashes, in the manifest"]
    return [_WRONG_CHANNEL]


def _as_typed(request: Request) -> Request:
    is_implied = request.platform == (detect.conda_platform(),)
    return request.without("platform") if is_implied else request


def _first(resolver: Resolver, request: Request) -> Toolchain | None:
    return next(resolver.search(request).toolchains(), None)


def _closest(resolver: Resolver, relaxed: Request, asked: Request) -> Toolchain | None:
    """A toolchain for `relaxed`; if that gave up the torch, the next newer one, else older."""
    wanted = re.search(r"[\d.]+", asked.torch or "")
    if relaxed.torch or not wanted:
        return _first(resolver, relaxed)
    series = list(dict.fromkeys(minor(torch.version) for torch in resolver.torches))
    newer = [one for one in series if release(one) >= release(minor(wanted[0]))]
    order = [*reversed(newer), *series[len(newer) :]]
    found = (_first(resolver, replace(relaxed, torch=f"{one}.*")) for one in order)
    return next(filter(None, found), None)


def _relaxations(request: Request) -> Iterator[Request]:
    """Requests that give up more and more: versions first, since hardware is harder to change."""
    constraints = [name for name in ("gcc", "python", "cuda", "torch") if getattr(request, name)]
    fewer = [
        request.without(*names)
        for count in range(len(constraints) + 1)
        for names in itertools.combinations(constraints, count)
    ]
    yield from fewer[1:]
    for machine in (("driver",), ("glibc",), ("driver", "glibc")):
        if all(getattr(request, name) for name in machine):
            yield from (relaxed.without(*machine) for relaxed in fewer)
    if not request.cpu:
        yield from (Request(cpu=True).over(relaxed) for relaxed in fewer)


def _with_versions(relaxed: Request, asked: Request, toolchain: Toolchain) -> Request:
    """`relaxed`, with the value that works in place of each one that was given up."""
    values = {
        "torch": f"{minor(toolchain.torch or '')}.*",
        "gcc": f"{major(toolchain.gcc or '')}.*",
        "python": f"{minor(toolchain.python or '')}.*",
        "glibc": relaxed.target("").glibc,
    }
    if toolchain.torch_cuda:
        values |= {
            "cuda": f"{toolchain.torch_cuda}.*",
            "driver": facts.driver_floor(toolchain.torch_cuda),
        }
    given_up = {n: v for n, v in values.items() if getattr(asked, n) and not getattr(relaxed, n)}
    return replace(relaxed, **given_up)  # type: ignore[arg-type]
