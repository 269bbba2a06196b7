import re

from tests.support.frontends import ROOT


def find_code_blocks(page, language):
    """Return the fenced code blocks of `language` in `page`."""
    return re.findall(
        rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
