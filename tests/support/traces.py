"""Look for what must not be anywhere."""


def holders(folder, *needles):
    """The files that have one of these in their name or content."""
    wanted = [each.encode() for each in needles]
    return sorted(
        str(path.relative_to(folder))
        for path in folder.rglob("*")
        if path.is_file()
        and any(each in bytes(path.relative_to(folder)) + path.read_bytes() for each in wanted)
    )
