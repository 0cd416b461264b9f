from agent.child_command import ChildCommand
from runtime.progress import Progress


def test_a_failed_command_returns_its_problem_and_remedy_separately(site, capfd):
    error = ChildCommand(["token", "revoke", "absent", "--home", site.home]).wait()
    assert "densa token list" in error.remedy
    assert error.problem
    assert "densa token list" not in error.problem
    assert capfd.readouterr().err == ""


def test_a_command_that_ends_without_a_reply_returns_its_exit_status():
    assert "status 2" in ChildCommand(["no-such-command"]).wait().problem


def test_a_report_of_problems_is_output_and_progress_arrives(site, tmp_path):
    (broken := tmp_path / "broken.dcm").write_bytes(b"not DICOM")
    command = ChildCommand(["import", broken, "--json", "--home", site.home])
    assert command.wait() is None
    assert '"unreadable": 1' in command.output
    assert command.progress == Progress("Importing", 0, 1)
