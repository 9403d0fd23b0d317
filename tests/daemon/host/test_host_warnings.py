"""What a host lacks is said plainly, whatever the host of this test has."""

import os
import sysconfig

from hillclimbd.daemon.host import systemd
from hillclimbd.daemon.host.accounts import user_name
from hillclimbd.model.problem import Problem
from hillclimbd.model.settings import Sandbox
from hillclimbd.runner.confinement.rules import sandbox_warnings
from hillclimbd.runner.sandbox import landlock, seccomp
from hillclimbd.runner.steps.doctor import namespace_advice


def test_a_kernel_that_cannot_isolate_is_named_with_what_it_exposes(monkeypatch):
    problem = Problem(id="p", metric="m", higher_is_better=True, holdout_inputs=["/data/holdout"])
    monkeypatch.setattr(landlock, "abi", lambda: 0)
    monkeypatch.setattr(seccomp, "available", lambda: False)
    no_landlock, no_seccomp, leak = sandbox_warnings(Sandbox(), problem)
    assert "Landlock" in no_landlock
    assert "seccomp" in no_seccomp
    assert "/data/holdout" in leak


def test_a_user_unit_is_said_to_stop_at_logout_unless_its_user_lingers(monkeypatch, tmp_path):
    monkeypatch.setattr(systemd, "_LINGERING", tmp_path)
    monkeypatch.setenv("MANAGERPID", "1")
    name = user_name(os.getuid())
    (warning,) = systemd.logout_warnings()
    assert warning.endswith(f"loginctl enable-linger {name}")
    (tmp_path / name).touch()
    assert systemd.logout_warnings() == []


def test_ubuntus_restriction_of_namespaces_is_named_with_both_remedies(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    advice = namespace_advice("Permission denied", str(tmp_path))
    assert f'"{sysconfig.get_path("scripts")}/hillclimb{{,d}}" flags=(unconfined)' in advice
    assert "sysctl kernel.apparmor_restrict_unprivileged_userns=0" in advice
