"""Each file in `cases` is a channel, and requests with what must come of them."""

from pathlib import Path

import pytest
import tomlkit
from support import channel as fake

from toolpin.errors import ToolpinError
from toolpin.lock.choose import reasons
from toolpin.lock.choose.search import Resolver
from toolpin.system.network.repodata import Channels
from toolpin.toolchain.request import parse_request

FILES = {
    path.stem: tomlkit.parse(path.read_text()).unwrap()
    for path in sorted(Path(__file__).with_name("cases").glob("*.toml"))
}


def packages_of(spec):
    platform = spec.get("platform", "linux-64")
    packages = fake.basics(platform=platform, **spec.get("basics", {}))
    for build in spec["torch"]:
        packages += fake.torch(**build, platform=platform)
    for version in spec.get("nvcc", []):
        packages += fake.cuda(version, version not in spec.get("no-headers", []), platform)
    for version in spec["gcc"]:
        packages += fake.gcc(version, platform)
    return packages + [fake.Package(**other) for other in spec.get("other", [])]


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, id=f"{name}: {case['because']}")
        for name, file in FILES.items()
        for case in file["case"]
    ],
)
def test_case(name, case, tmp_path, opened):
    spec = FILES[name]["channel"]
    channel = fake.Channel(tmp_path / "channel", packages_of(spec), archives=False)
    channels = Channels([channel.url], spec.get("platform", "linux-64"), opened.connection)
    channels.label = "the channel"
    resolver = Resolver(channels, case.get("dependencies", ()))
    request = parse_request(case.get("request", {}))
    if "refused" in case:
        with pytest.raises(ToolpinError) as refusal:
            reasons.choose(resolver, request)
        assert case["refused"] in refusal.value.message
        assert case["hint"] in refusal.value.hint
        assert len(refusal.value.message.splitlines()) <= 1 + reasons.MOST_LINES
        return
    choice = reasons.choose(resolver, request)
    chosen = choice.toolchain.to_json()
    assert {part: chosen[part] or "none" for part in case["locks"]} == case["locks"]
    assert case.get("says", "") in "\n".join(reasons.why(choice, request).values())
    assert set(case.get("pins", [])) <= set(map(str, choice.pins))
