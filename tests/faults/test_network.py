"""A server that fails now and then costs a retry. One that keeps failing costs one message."""

import itertools

import pytest

IMPATIENT = {"TOOLPIN_HTTP_TIMEOUT": "0.3"}
FAULTS = {500: "500", "cut": "cannot ", "stall": "in each of 3 attempts"}
STEPS = {"init": "/linux-64/repodata.json", "install": "/linux-64/bulk-1.0-h0_0.tar.bz2"}


@pytest.mark.parametrize(("step", "fault"), list(itertools.product(STEPS, FAULTS)))
def test_a_failing_channel(project, server, require_whole, step, fault):
    init = ["init", "-c", server.url, "--cpu"]
    command = init if step == "init" else ["run", "true"]
    if step == "install":
        project(*init)

    def failing(answers):
        def answer(request):
            if request.path == STEPS[step] and request.command == "GET":
                return next(answers, None)
            return None

        return answer

    server.fault = failing(itertools.repeat(fault))
    said = project.refuses(*command, env=IMPATIENT if fault == "stall" else {})
    assert FAULTS[fault] in said
    assert "check your network" in said

    server.fault = failing(iter([fault]))
    project(*command, env=IMPATIENT)
    project("run", "true")
    require_whole(project.root)


def test_a_package_that_is_not_the_locked_one_is_refused(project, server, require_whole):
    project("init", "-c", server.url, "--cpu")
    project("install")
    good = project.lock.read_text()
    head, found, tail = good.rpartition("bulk-1.0-h0_0.tar.bz2\n  sha256: ")
    project.lock.write_text(head + found + "ab" * 32 + tail[64:])
    # Although the prefix and the cache hold a package of that name.
    assert "is not the file that was locked" in project.refuses("run", "true")
    project.lock.write_text(good)
    project("run", "true")
    require_whole(project.root)
