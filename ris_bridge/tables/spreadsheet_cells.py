"""Write a CSV cell so that a spreadsheet neither runs nor changes it."""

import re

# What a spreadsheet would run as a formula, strip of its zeros, or round.
_UNSAFE = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|0\d+$|\d{12,}$|\d+[eE]\d+$")
# A spreadsheet that splits at semicolons starts a new cell after one, quoted or not.
_BEFORE_FORMULA = re.compile(r";(?=[\s\"]*[=+\-@])")


def escape_csv_cell(value: object) -> str:
    """Text that is unsafe gets a leading apostrophe. A number stays a number."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else str(value)
    if isinstance(value, int | float):
        return text
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    text = _BEFORE_FORMULA.sub(";'", text)
    return f"'{text}" if _UNSAFE.match(text) else text
