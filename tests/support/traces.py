"""Look for what must not be anywhere."""

import subprocess


def holders(folder, *needles):
    """The files that have one of these in their name or content.

    Another process reads them, since closing a database's file here would drop SQLite's locks.
    """
    search = ["grep", "-rlaF", "--devices=skip", *(f"--regexp={each}" for each in needles)]
    found = subprocess.run(search, cwd=folder, capture_output=True, text=True, check=False)
    assert found.returncode < 2 or "No such file" in found.stderr
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    named = {name for name in names if any(each in name for each in needles)}
    return sorted({*found.stdout.splitlines(), *named})
